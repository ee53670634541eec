import { createInterface } from 'node:readline';
import { Writable } from 'node:stream';
import type { Command } from 'commander';
import { OutkeyError } from '../../../core/errors.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import { Secret } from '../../../core/secret.ts';
import { printJson, printTable, progress } from '../output.ts';

export function registerSecretCommands(program: Command): void {
  const secret = program.command('secret').description('store the keys that the broker adds to requests');
  secret
    .command('set')
    .description('store or rotate a secret, read from standard input')
    .argument('<name>')
    .option('--host <host>', 'never send it to any other host (repeatable)', collect)
    .option('--from <source>', 'leave the value at vault:MOUNT/PATH#FIELD or aws:NAME_OR_ARN[#JSON_FIELD]')
    // Commander's own complaint could quote a key that was given as an argument or an option.
    .allowExcessArguments()
    .allowUnknownOption()
    .action(set);
  secret
    .command('list')
    .alias('ls')
    .description('list secrets, without values')
    .option('--json', 'print JSON Lines')
    .action(list);
  secret.command('rm').description('remove a secret').argument('<name>').action(remove);
}

function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

async function set(name: string, { host, from }: { host?: string[]; from?: string }, command: Command): Promise<void> {
  if (command.args.length > 1) {
    const fix = 'Pipe it in, so that it stays out of process lists: echo "$KEY" | outkey secret set NAME';
    throw new OutkeyError(
      'invalid_input',
      'The value cannot be an argument, and the only options are --host and --from.',
      fix,
    );
  }
  const { checkSecretName } = await import('../../../broker/authority/secret-input.ts');
  checkSecretName(name);
  const given = from ?? (await (process.stdin.isTTY ? promptForValue(name) : readValue()));
  const { withAuthority } = await import('../../../broker/authority/open-home.ts');
  const { version, hosts } = await withAuthority(({ authority: { secrets } }) =>
    given instanceof Secret
      ? secrets.set(DEFAULT_TENANT, name, given, host)
      : secrets.setSource(DEFAULT_TENANT, name, given, host),
  );
  progress(`Stored ${name}, version ${version}${hosts.length > 0 ? `, sealed to ${hosts.join(', ')}` : ''}.`);
}

async function list(options: { json?: boolean }): Promise<void> {
  const { withAuthority } = await import('../../../broker/authority/open-home.ts');
  const secrets = await withAuthority(({ authority }) => authority.secrets.list(DEFAULT_TENANT));
  if (options.json) {
    for (const { name, version, hosts, source, updatedAt } of secrets) {
      printJson({ name, version, hosts, source, updatedAt });
    }
    return;
  }
  const rows = secrets.map(({ name, version, hosts, source, updatedAt }) => [
    name,
    `${version}`,
    hosts.join() || 'any',
    source ?? 'stored',
    updatedAt,
  ]);
  printTable(['NAME', 'VERSION', 'HOSTS', 'SOURCE', 'UPDATED'], rows);
}

async function remove(name: string): Promise<void> {
  const { withAuthority } = await import('../../../broker/authority/open-home.ts');
  await withAuthority(({ authority }) => authority.secrets.remove(DEFAULT_TENANT, name));
  progress(`Removed ${name}.`);
}

async function readValue(): Promise<Secret> {
  const { MAX_DOCUMENT_BYTES, secretTooLarge } = await import('../../../broker/authority/secret-input.ts');
  let bytes = Buffer.alloc(0);
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    bytes = Buffer.concat([bytes, chunk]);
    if (bytes.length > MAX_DOCUMENT_BYTES + '\r\n'.length) throw secretTooLarge();
  }
  try {
    return new Secret(new TextDecoder('utf-8', { fatal: true }).decode(bytes).replace(/\r?\n$/, ''));
  } catch {
    throw new OutkeyError(
      'invalid_input',
      'The secret is not UTF-8 text.',
      'Convert it, or encode it as the API expects.',
    );
  }
}

/** Reads one line without showing it. */
function promptForValue(name: string): Promise<Secret> {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const terminal = createInterface({ input: process.stdin, output: nowhere, terminal: true, historySize: 0 });
  process.stderr.write(`Value of ${name} (hidden): `);
  return new Promise((resolve, reject) => {
    terminal.once('line', (line) => {
      resolve(new Secret(line));
      terminal.close();
    });
    terminal.once('close', () => {
      process.stderr.write('\n');
      reject(new OutkeyError('invalid_input', 'Nothing was stored.', 'Type the value, then Enter.'));
    });
  });
}
