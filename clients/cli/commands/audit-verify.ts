// `audit verify` and `audit key`. With a file and its key, verifying needs neither a daemon nor a data directory.
import type { KeyObject } from 'node:crypto';
import { existsSync, readFileSync, statSync } from 'node:fs';
import type { Command } from 'commander';
import type { Remark, Verification } from '../../../broker/audit/sign/verify.ts';
import { invalidInput, OutkeyError } from '../../../core/errors.ts';
import { locateHome } from '../../../core/home.ts';
import { withAuditChains } from '../local-store.ts';
import { count, printJson, printLine } from '../output.ts';
import { remoteDaemon, requireLocal } from '../remote.ts';

interface Verdict {
  readonly result: Pick<Verification, 'problems' | 'notices'>;
  readonly subject: 'log' | 'export';
  /** What was verified, in words. */
  readonly extent: string;
}

export function registerVerifyCommands(audit: Command): void {
  audit
    .command('verify')
    .description('verify the hashes and signatures of the log or an export; exit 1 if it was tampered with')
    .argument('[export]', "a file from `audit export --format signed` or `log` (default: this installation's log)")
    .option('--key <file>', "the public key (default: this installation's)")
    .option('--json', 'print one JSON object')
    .action(check);
  audit
    .command('key')
    .description('print the public key that verifies the log and its exports')
    .action(async () => void process.stdout.write((await installationKey()).export({ type: 'spki', format: 'pem' })));
}

async function check(file: string | undefined, { key, json }: { key?: string; json?: boolean }): Promise<void> {
  if (file === undefined) requireLocal('Without the file of an export, `outkey audit verify`');
  else if (!statSync(file, { throwIfNoEntry: false })?.isFile())
    throw new OutkeyError('not_found', `There is no file ${file}.`, 'Check the path.');
  if (!remoteDaemon() && (file === undefined || key === undefined)) await requireInstallation(file);
  const publicKey = key === undefined ? await installationKey() : parseKey(key, () => readFileSync(key));
  const { result, subject, extent } = await (file === undefined ? checkLog(publicKey) : checkFile(file, publicKey));
  const { problems, notices } = result;
  if (problems.length > 0) process.exitCode = 1;
  if (json) return printJson(result);
  const place = ({ chain, line }: Remark): string =>
    chain === null ? '' : `${chain}.jsonl${line === null ? '' : `:${line}`}: `;
  for (const notice of notices) printLine(`note: ${place(notice)}${notice.message}`);
  for (const problem of problems) printLine(`PROBLEM: ${place(problem)}${problem.message}`);
  printLine(`The ${subject} is ${problems.length > 0 ? 'NOT ' : ''}intact: ${extent}.`);
}

/** Opening the store would make a new one, whose empty log is intact. */
async function requireInstallation(file: string | undefined): Promise<void> {
  const home = locateHome();
  if ([home.database, home.storeFile, home.audit].some((path) => existsSync(path))) return;
  if ((await import('../../../core/config.ts')).loadConfig(home).fleet) return;
  const fix =
    file === undefined
      ? 'Run this as the user who runs Outkey, as with sudo, or set OUTKEY_HOME.'
      : 'Give --key a file with what `outkey audit key` prints where the export was made.';
  throw new OutkeyError('not_found', `There is no audit log or key in ${home.root}.`, fix);
}

async function checkLog(publicKey: KeyObject): Promise<Verdict> {
  const { chainsOf, verify } = await import('../../../broker/audit/sign/verify.ts');
  const result = await withAuditChains(async (chains) => {
    const { files, registered } = await chains.list();
    return verify(chainsOf(chains.folder, registered, files), publicKey);
  });
  return { result, subject: 'log', extent: extentOf(result) };
}

async function checkFile(file: string, publicKey: KeyObject): Promise<Verdict> {
  const { isTenantExport, verifyTenantExport } = await import('../../../broker/audit/export/tenant-format.ts');
  if (!isTenantExport(file)) {
    const result = await (await import('../../../broker/audit/export/bundle.ts')).verifyBundle(file, publicKey);
    return { result, subject: 'log', extent: `${extentOf(result)}, as exported at ${result.exportedAt}` };
  }
  const result = await verifyTenantExport(file, publicKey);
  const { entries, tenant, since, until, exportedAt } = result;
  const what = `${entries} ${entries === 1 ? 'entry' : 'entries'} of the tenant ${tenant}`;
  const period = `from ${since ?? "the log's start"} until ${until}`;
  return { result, subject: 'export', extent: `${what}, ${period}, as exported at ${exportedAt}` };
}

function extentOf({ records, chains }: Verification): string {
  return `${count(records, 'record')} in ${count(chains, 'chain')}`;
}

/** On the host, it reads the key through the KMS, so that write access to the data directory is not enough to replace it. */
async function installationKey(): Promise<KeyObject> {
  const daemon = remoteDaemon();
  if (!daemon) return withAuditChains(async (chains) => (await chains.keys()).publicKey);
  const { publicKey } = await daemon.call<{ publicKey: string }>('GET', '/v1/audit/key');
  return parseKey("The daemon's reply", () => publicKey);
}

function parseKey(source: string, read: () => Buffer | string): KeyObject {
  try {
    return process.getBuiltinModule('node:crypto').createPublicKey(read());
  } catch (cause) {
    const fix = 'Give --key a file with what `outkey audit key` prints.';
    throw invalidInput(`${source} cannot be read as a public key.`, fix, { cause });
  }
}
