// The format of a tenant's signed export, and its verification: a signed heading, entries, and a signed ending.
import { createHash, type KeyObject } from 'node:crypto';
import { z } from 'zod';
import { invalidInput, OutkeyError } from '../../../core/errors.ts';
import { fieldsOf, linesOf } from '../files.ts';
import { type AuditKeys, readSigned, sign } from '../sign/signed-head.ts';
import type { Remark } from '../sign/verify.ts';

const VERSION = 1;
/** No entry starts with either of these prefixes. */
const HEADING = '{"outkeyTenantExport":';
const ENDING = '{"ending":';

const scopeSchema = z.object({ tenant: z.string(), since: z.string().nullable(), until: z.string() });
/** The export has the entries that began from `since`, and before `until`. */
export type Scope = z.output<typeof scopeSchema>;

const coverageSchema = z.object({
  /** The whole log matched its signed heads as the entries were read from it. */
  isLogIntact: z.boolean(),
  /** This many of the entries have a record that no signed head covered. */
  unsignedEntries: z.int(),
  /** Another node of the fleet had records, perhaps of the period, that it had not yet shared. */
  awaitsNodes: z.boolean(),
  /** When retention last deleted a chain, if that was after the period's start. */
  retentionAt: z.string().nullable(),
});
/** What the host knew of the export's completeness. It gives no count or name of another tenant's. */
export type Coverage = z.output<typeof coverageSchema>;

// The same key signs chain heads, and the manifests and seals of whole logs. These two statements keep their fields under
// a name of their own, so that none can pass for another, even with the verifier of an earlier release.
const statement = z.object({ v: z.literal(1), time: z.string() });
const headingSchema = statement.extend({ tenantExportHeading: scopeSchema });
const endingSchema = statement.extend({
  tenantExportEnding: coverageSchema.extend({ entries: z.int(), sha256: z.string() }),
});

export interface TenantVerification extends Scope {
  readonly exportedAt: string;
  readonly entries: number;
  readonly problems: Remark[];
  readonly notices: Remark[];
}

/** Each of `batches` holds entries as JSON, without newlines. */
export async function* tenantExportText(
  scope: Scope,
  coverage: Coverage,
  batches: AsyncIterable<readonly string[]>,
  keys: AuditKeys,
): AsyncGenerator<string, void> {
  const digest = createHash('sha256');
  const hashed = (text: string): string => (digest.update(text), text);
  const heading = await sign({ tenantExportHeading: scope }, keys);
  yield hashed(`${JSON.stringify({ outkeyTenantExport: VERSION, heading })}\n`);
  let entries = 0;
  for await (const batch of batches) {
    entries += batch.length;
    yield hashed(batch.map((line) => `${line}\n`).join(''));
  }
  const ending = await sign({ tenantExportEnding: { ...coverage, entries, sha256: digest.digest('hex') } }, keys);
  yield endingLine(ending);
}

export function isTenantExport(file: string): boolean {
  const [first] = linesOf(file);
  return first?.text.startsWith(HEADING) ?? false;
}

/** It holds one line at a time. */
export async function verifyTenantExport(file: string, publicKey: KeyObject): Promise<TenantVerification> {
  const [first] = linesOf(file);
  const { tenantExportHeading: scope, time } = await headingOf(file, first?.text ?? '', publicKey);
  const digest = createHash('sha256');
  let last: string | undefined;
  let entries = -1;
  for (const { text } of linesOf(file)) {
    if (last !== undefined) digest.update(`${last}\n`);
    if (!text.startsWith(ENDING)) entries += 1;
    last = text;
  }
  const jws = String(fieldsOf(last).ending);
  // Nothing signs the last line itself, so it may hold nothing beside the signature.
  const signed = `${last}\n` === endingLine(jws) ? await readSigned(jws, publicKey, endingSchema) : undefined;
  const ending = signed?.tenantExportEnding;
  const report = (problem: string | undefined, notices: string[] = []): TenantVerification => ({
    ...scope,
    exportedAt: time,
    entries,
    problems: problem === undefined ? [] : [remarkOf(problem)],
    notices: notices.map(remarkOf),
  });
  if (!ending) return report('Its last line is not an ending that this key signed: it was cut off or added to.');
  if (ending.entries !== entries) return report(`It has ${entries} entries, and was signed with ${ending.entries}.`);
  if (ending.sha256 !== digest.digest('hex')) return report('Lines were changed or reordered after it was signed.');
  const broken =
    "It is as the host signed it, but the host's log did not verify then, so entries may be missing or altered. " +
    "Ask the host's owner to run `outkey audit verify`.";
  return report(ending.isLogIntact ? undefined : broken, noticesOf(ending));
}

async function headingOf(file: string, line: string, publicKey: KeyObject): Promise<z.output<typeof headingSchema>> {
  const { outkeyTenantExport: version, heading } = fieldsOf(line);
  if (typeof version === 'number' && version > VERSION) {
    const message = `${file} is an export of version ${version}, and this Outkey reads version ${VERSION}.`;
    throw invalidInput(message, 'Upgrade Outkey.');
  }
  const signed = await readSigned(String(heading), publicKey, headingSchema);
  if (signed) return signed;
  const fix =
    'Give a file from `outkey audit export --format signed`, and the key that `outkey audit key` prints there.';
  throw new OutkeyError('corrupt_data', `${file} does not start with a heading that this key signed.`, fix);
}

function noticesOf({ unsignedEntries, awaitsNodes, retentionAt }: Coverage): string[] {
  return [
    unsignedEntries > 0 &&
      `${unsignedEntries} of its entries were not yet signed in the host's log: their writer was at work, or was killed.`,
    awaitsNodes && "Another node had not yet shared its newest records, so the period's last entries may be missing.",
    retentionAt !== null && `Retention last deleted records at ${retentionAt}. Entries past its limit are missing.`,
  ].filter((notice) => notice !== false);
}

function endingLine(ending: string): string {
  return `${JSON.stringify({ ending })}\n`;
}

function remarkOf(message: string): Remark {
  return { chain: null, line: null, message };
}
