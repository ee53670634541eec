// The whole log in one file, which an auditor can verify with only the public key.
import { createHash, type KeyObject } from 'node:crypto';
import { OutkeyError } from '../../../core/errors.ts';
import { fieldsOf, type Line, linesOf } from '../files.ts';
import { type AuditKeys, manifestSchema, readSigned, sealSchema, sign } from '../sign/signed-head.ts';
import { type Chain, type Verification, verify } from '../sign/verify.ts';

/** No record starts with any of these prefixes. */
const HEADING = '{"chain":';
const TORN = '{"torn":';
const SEAL = '{"seal":';

/** `count` is how many chains are registered. */
export async function writeBundle(
  chains: Iterable<Chain>,
  count: number,
  keys: AuditKeys,
  write: (lines: Iterable<string>) => Promise<void>,
): Promise<void> {
  const manifest = await sign({ chains: count }, keys);
  const digest = createHash('sha256');
  function* hashed(): Generator<string, void> {
    for (const line of bundleLines(manifest, chains)) {
      digest.update(line);
      yield line;
    }
  }
  await write(hashed());
  await write([`${JSON.stringify({ seal: await sign({ digest: digest.digest('hex') }, keys) })}\n`]);
}

function* bundleLines(manifest: string, chains: Iterable<Chain>): Generator<string, void> {
  yield `${JSON.stringify({ outkeyAuditLog: 1, manifest })}\n`;
  for (const { id, checkpoint, lines } of chains) {
    yield `${JSON.stringify({ chain: id, checkpoint, hasFile: lines !== undefined })}\n`;
    for (const { text, isTorn } of lines ?? []) yield `${isTorn ? JSON.stringify({ torn: text }) : text}\n`;
  }
}

export async function verifyBundle(file: string, publicKey: KeyObject): Promise<Verification & { exportedAt: string }> {
  const digest = createHash('sha256');
  let seal: Line | undefined;
  function* sealed(): Generator<Line, void> {
    for (const line of linesOf(file)) {
      if (!seal && line.text.startsWith(SEAL)) seal = line;
      else {
        digest.update(`${line.text}\n`);
        yield line;
      }
    }
  }
  const lines = sealed();
  const first = lines.next().value;
  const manifest = await readSigned(String(fieldsOf(first?.text).manifest), publicKey, manifestSchema);
  if (!manifest) {
    const fix =
      'Give a file from `outkey audit export --format log`, and the key that `outkey audit key` prints there.';
    throw new OutkeyError('corrupt_data', `${file} does not start with a manifest that this key signed.`, fix);
  }
  const result = await verify(chainsIn(lines), publicKey, manifest.chains);
  const signed = await readSigned(String(fieldsOf(seal?.text).seal), publicKey, sealSchema);
  if (signed?.digest !== digest.digest('hex'))
    result.problems.push({ chain: null, line: null, message: 'The export was changed or cut off after it was made.' });
  return { ...result, exportedAt: manifest.time };
}

function* chainsIn(lines: Generator<Line, void>): Generator<Chain, void> {
  let line = lines.next().value;
  function* records(): Generator<Pick<Line, 'text' | 'isTorn'>, void> {
    for (; line && !line.text.startsWith(HEADING); line = lines.next().value) {
      yield { text: line.text, isTorn: line.text.startsWith(TORN) };
    }
  }
  while (line) {
    const { chain, checkpoint, hasFile } = fieldsOf(line.text);
    line = lines.next().value;
    // Records that follow a torn line, or a chain that has no file, then stand under no heading and are reported.
    yield {
      id: String(chain),
      checkpoint: typeof checkpoint === 'string' ? checkpoint : null,
      lines: hasFile === false ? undefined : records(),
    };
    if (line && line.text.startsWith(TORN)) line = lines.next().value;
  }
}
