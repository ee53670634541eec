import type { Command } from 'commander';
import { invalidInput, OutkeyError } from '../../../core/errors.ts';
import type { Secret } from '../../../core/secret.ts';
import { readHidden } from '../hidden-input.ts';
import { administer, withLocalStore } from '../local-store.ts';
import { printLine, progress } from '../output.ts';
import { ownTenant } from '../tenant.ts';

const MAX_PASSWORD_BYTES = 1024;

export function registerCaCommands(program: Command): void {
  const ca = program.command('ca').description("manage the CA behind the broker's certificates");
  ca.command('import')
    .description("import your organisation's CA; its password is read from standard input")
    .argument('<file>', 'PEM or PKCS#12, with the chain up to its root')
    .option('--key <file>', 'the private key, if it is in a file of its own')
    // Commander's own error could quote a password that was given as an argument or an option.
    .allowExcessArguments()
    .allowUnknownOption()
    .action(importCa);
  ca.command('show').description('print the root that new sandboxes and brokers use, as PEM').action(show);
}

async function importCa(file: string, options: { key?: string }, command: Command): Promise<void> {
  if (command.args.length > 1 || file.startsWith('-')) {
    const fix = 'Type it when asked, or pipe it in, so that it stays out of process lists.';
    throw invalidInput('A password cannot be an argument, and the only option is --key.', fix);
  }
  const { readCaFiles } = await import('../../../broker/pki/ca-files.ts');
  const { companyCaOf } = await import('../../../broker/pki/company-ca.ts');
  const identity = companyCaOf(await readCaFiles(file, options.key, askPassword));
  await administer({ action: 'ca.import' }, ({ certificateAuthorities }) =>
    certificateAuthorities.import(ownTenant(), identity),
  );
  progress(`Imported the CA. It is valid until ${new Date(identity.expiresAt).toISOString()}.`);
  progress('New sandboxes and brokers use it. Existing ones keep the root that they trust.');
}

async function show(): Promise<void> {
  const certificate = await withLocalStore((authority) => authority.caCertificate(ownTenant()));
  for (const line of certificate.trimEnd().split('\n')) printLine(line);
}

function askPassword(path: string): Promise<Secret> {
  const tooLarge = (): OutkeyError =>
    new OutkeyError(
      'too_large',
      `The password is longer than ${MAX_PASSWORD_BYTES} bytes.`,
      'Pipe in the password alone.',
    );
  return readHidden({ prompt: `Password for ${path}`, maxBytes: MAX_PASSWORD_BYTES, tooLarge });
}
