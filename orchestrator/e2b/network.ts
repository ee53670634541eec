// E2B's network options, as a narrowing of the key's policy. None of them allows what the policy does not.
import { z } from 'zod';
import { OutkeyError } from '../../core/errors.ts';
import { narrow } from '../sandbox/access.ts';
import type { Actor } from '../sandbox/actor.ts';
import { recordAdmin } from '../sandbox/acts.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { PolicyText } from '../sandbox/settings.ts';
import type { Entries } from './entries.ts';
import { unsupported } from './errors.ts';

export const ALL_TRAFFIC = '0.0.0.0/0';
const ALL_IPV6 = '::/0';
/** The broker answers it itself. It keeps a ceiling that lists no host from being no ceiling. */
const OWN_HOST = 'outkey.internal';

const targets = z.array(z.string().max(260)).max(1000).nullish();
export const networkSchema = z.object({
  allowOut: targets,
  denyOut: targets,
  allow_internet_access: z.boolean().nullish(),
  rules: z.record(z.string(), z.unknown()).nullish(),
  egressProxy: z.unknown().optional(),
  dnsServers: z.array(z.unknown()).nullish(),
});
export type Network = z.output<typeof networkSchema>;

/** The only hosts that the options leave, or null if they take nothing away. */
export function hostsOf({ allowOut, denyOut, allow_internet_access, ...rest }: Network): string[] | null {
  if (Object.keys(rest.rules ?? {}).length > 0)
    throw unsupported('network rules', 'Give the policy a credential, and the broker adds it.');
  if (rest.egressProxy) throw unsupported('an egress proxy for one sandbox', 'Set upstream.proxy in config.yaml.');
  if (rest.dnsServers?.length) throw unsupported('DNS servers for one sandbox', 'The broker resolves every name.');
  const deniesAll = allow_internet_access === false || denyOut?.includes(ALL_TRAFFIC);
  if (!deniesAll && denyOut?.some((target) => target !== ALL_IPV6))
    throw unsupported('denying single addresses', `Deny ${ALL_TRAFFIC}, and list the hosts to keep in allowOut.`);
  if (!deniesAll || allowOut?.includes(ALL_TRAFFIC)) return null;
  return (allowOut ?? []).map((target) => {
    const host = target.toLowerCase().replace(/\/32$/, '');
    if (/^(\*\.)?[a-z\d_.-]+$/.test(host)) return host;
    throw unsupported(`${JSON.stringify(target)} in allowOut`, 'List host names or single IPv4 addresses.');
  });
}

export function ceilingOf(hosts: readonly string[]): PolicyText {
  const urls = [...new Set([OWN_HOST, ...hosts])].flatMap((host) => [`https://${host}/**`, `http://${host}/**`]);
  const rules = urls.map((allow) => ({ allow }));
  return { text: JSON.stringify({ version: 1, name: 'e2b-network', rules }), file: 'allowOut' };
}

export async function updateNetwork(entries: Entries, actor: Actor, sandbox: Sandbox, network: Network): Promise<void> {
  const [before, hosts] = [entries.of(sandbox).hosts, hostsOf(network)];
  if (before && !hosts?.every((host) => before.includes(host))) {
    const message = `The network of sandbox ${sandbox.id} can only be narrowed further.`;
    throw new OutkeyError('permission_denied', message, 'Create another sandbox, or list fewer hosts.');
  }
  if (!hosts || before?.every((host) => hosts.includes(host))) return;
  await narrow(sandbox, ceilingOf(hosts));
  await recordAdmin(sandbox.services, actor, { action: 'access.narrow', sandbox: sandbox.id });
  await sandbox.services.broker.refresh();
  await sandbox.serially(() => entries.change(sandbox, { hosts }));
}
