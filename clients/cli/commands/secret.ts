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

async function set(name: string, options: { host?: string[] }, command: Command): Promise<void> {
  if (command.args.length > 1) {
    const fix = 'Pipe it in, so that it stays out of process lists: echo "$KEY" | outkey secret set NAME';
    throw new OutkeyError('invalid_input', 'The value cannot be an argument, and the only option is --host.', fix);
  }
  const { checkSecretName } = await import('../../../broker/authority/secret-input.ts');
  checkSecretName(name);
  const value = process.stdin.isTTY ? await promptForValue(name) : await readValue();
  const { withAuthority } = await import('../../../broker/authority/open-home.ts');
  const { version, hosts } = await withAuthority(({ authority }) =>
    authority.secrets.set(DEFAULT_TENANT, name, value, options.host),
  );
  progress(`Stored ${name}, version ${version}${hosts.length > 0 ? `, sealed to ${hosts.join(', ')}` : ''}.`);
}

async function list(options: { json?: boolean }): Promise<void> {
  const { withAuthority } = await import('../../../broker/authority/open-home.ts');
  const secrets = await withAuthority(({ authority }) => authority.secrets.list(DEFAULT_TENANT));
  if (options.json) {
    for (const { name, version, hosts, updatedAt } of secrets) printJson({ name, version, hosts, updatedAt });
    return;
  }
  const rows = secrets.map(({ name, version, hosts, updatedAt }) => [
    name,
    `${version}`,
    hosts.join() || 'any',
    updatedAt,
  ]);
  printTable(['NAME', 'VERSION', 'HOSTS', 'UPDATED'], rows);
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
