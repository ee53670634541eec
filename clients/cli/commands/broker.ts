import type { Command } from 'commander';
import type { StandaloneBroker } from '../../../broker/standalone/standalone.ts';
import { invalidInput } from '../../../core/errors.ts';
import { checkSubject } from '../../../core/subject.ts';
import { localActor } from '../../sdk/actor.ts';
import { printJson, printLine, progress } from '../output.ts';
import { isPolicyFile, loadPolicy } from '../policy-files.ts';
import { ENDING_SIGNALS } from '../exit.ts';
import { duration } from '../values.ts';
import { ownTenant } from '../tenant.ts';

const PROXY_VARIABLES = ['HTTPS_PROXY', 'https_proxy', 'HTTP_PROXY', 'http_proxy'];
const TRUST_VARIABLES = [
  'SSL_CERT_FILE',
  'CURL_CA_BUNDLE',
  'REQUESTS_CA_BUNDLE',
  'GIT_SSL_CAINFO',
  'NODE_EXTRA_CA_CERTS',
  'AWS_CA_BUNDLE',
];

export function registerBrokerCommands(program: Command): void {
  const broker = program
    .command('broker')
    .description('run the broker as a standalone HTTPS_PROXY')
    .option('--policy <file>', 'a policy file, or the name of an applied policy; without one, clients need tokens')
    .option('--subject <id>', 'the end user that the clients of --policy work for', checkSubject)
    .option('--listen <host:port>', 'where to listen; port 0 picks a free one', '127.0.0.1:0')
    .option('--json', 'print {"proxyUrl","caFile","env"} instead of shell exports')
    .action(serve);
  broker
    .command('token')
    .description('print a token that lets one workload use any broker of this installation')
    .argument('<policy>', 'the name of an applied policy')
    .option('--name <name>', 'what the audit log calls the workload', 'workload')
    .option('--subject <id>', 'the end user that it works for', checkSubject)
    .option('--ttl <duration>', 'how long it lasts (default: 1h)', duration)
    .option('--json', 'print {"id","token","expiresAt","env"}')
    .action((policy: string, _, command: Command) => issueToken(policy, command.optsWithGlobals()));
}

async function issueToken(
  policy: string,
  options: { name: string; subject?: string; ttl?: number; json?: boolean },
): Promise<void> {
  const { subject } = options;
  const { withAuthority } = await import('../../../broker/with-authority.ts');
  const { issueWorkloadToken } = await import('../../../broker/access/workload-tokens.ts');
  const { beginAction } = await import('../../../broker/audit/write/intent.ts');
  const { clientEnvironment } = await import('../../../broker/standalone/standalone.ts');
  await withAuthority(async ({ home, authority }) => {
    const tenant = ownTenant();
    await authority.tenants.require(tenant);
    const env = await clientEnvironment(
      { home, authority, tenant, subject },
      await authority.policies.get(tenant, policy),
    );
    const wanted = { name: options.name, policy, subject, lifetimeSeconds: options.ttl ?? 3600 };
    const key = await authority.signingKey(tenant, 'workloads');
    const { id, token, expiresAt } = await issueWorkloadToken(key, wanted);
    const until = new Date(expiresAt).toISOString();
    // Workload tokens are not stored, so printing one is what issues it. The audit records must come first.
    const act = { action: 'token.issue', sandbox: id, subject, details: { policy, until } };
    await (await beginAction(authority.auditService, { kind: 'admin', tenant, actor: localActor(), ...act })).done();
    if (options.json) return printJson({ id, token, expiresAt: until, env });
    printLine(token);
    progress(`This is ${id}, until ${until}. Use it as the password of the proxy's URL. --json adds its placeholders.`);
  });
}

async function serve(options: { policy?: string; subject?: string; listen: string; json?: boolean }): Promise<void> {
  const { subject, listen } = options;
  if (subject !== undefined && options.policy === undefined)
    throw invalidInput('--subject needs --policy.', "A token's subject comes from `outkey broker token --subject`.");
  // `nextSignal` would let a SIGHUP after a SIGTERM kill the process while it closes its audit chains.
  const stopped = new Promise((resolve) => ENDING_SIGNALS.forEach((signal) => process.once(signal, resolve)));
  const policy =
    options.policy !== undefined && isPolicyFile(options.policy) ? await loadPolicy(options.policy) : options.policy;
  const { withAuthority } = await import('../../../broker/with-authority.ts');
  const { startStandalone } = await import('../../../broker/standalone/standalone.ts');
  const { pino } = await import('pino');
  const log = pino({ level: 'warn' }, process.stderr);
  await withAuthority(async (opened) => {
    await opened.authority.tenants.require(ownTenant());
    const broker = await startStandalone({ ...opened, log, policy, tenant: ownTenant(), subject, listen });
    const { proxyUrl, caFile, env } = broker;
    if (options.json) printJson({ proxyUrl, caFile, env });
    else printExports(broker);
    await stopped;
    await broker.close();
  });
}

function printExports({ proxyUrl, caFile, env }: StandaloneBroker): void {
  const print = (name: string, value: string): void => {
    for (const line of `export ${name}='${value.replaceAll("'", `'\\''`)}'`.split('\n')) printLine(line);
  };
  for (const name of PROXY_VARIABLES) print(name, proxyUrl);
  for (const name of TRUST_VARIABLES) print(name, caFile);
  for (const [name, value] of Object.entries(env)) print(name, value);
  progress("The broker is ready. Paste these lines into the client's shell. Ctrl-C stops it.");
}
