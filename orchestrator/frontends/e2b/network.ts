// E2B's network options, as a narrowing of the key's policy. None of them allows what the policy does not.
import { z } from 'zod';
import { hostMatches } from '../../../broker/net/host.ts';
import { OutkeyError } from '../../../core/errors.ts';
import type { Actor } from '../../../core/actor.ts';
import { parseJson } from '../../../core/text.ts';
import { callerKeyOf } from '../../auth/caller-key.ts';
import { type Narrowing, narrowingsIn, type PolicyText } from '../../sandbox/policies.ts';
import type { SandboxRecord } from '../../store/schema.ts';
import type { Entries } from './entries.ts';
import { unsupported } from './errors.ts';

export const ALL_TRAFFIC = '0.0.0.0/0';
/** The broker answers this host itself. Listing it keeps a narrowing that allows no other host from allowing all. */
const OWN_HOST = 'outkey.internal';
const CEILING_NAME = 'e2b-network';

const ceilingSchema = z.object({ name: z.literal(CEILING_NAME), rules: z.array(z.object({ allow: z.string() })) });
const targets = z.array(z.string().max(260)).max(256).nullish();
export const networkSchema = z.object({
  allowOut: targets,
  denyOut: targets,
  allow_internet_access: z.boolean().nullish(),
  rules: z.record(z.string(), z.unknown()).nullish(),
  egressProxy: z.unknown().optional(),
  dnsServers: z.array(z.unknown()).nullish(),
});
type Network = z.output<typeof networkSchema>;

/** These are the only hosts that stay allowed. Null means that none is taken away. */
export type Hosts = string[] | null;

export function hostsOf({ allowOut, denyOut, allow_internet_access, ...rest }: Network): Hosts {
  if (Object.keys(rest.rules ?? {}).length > 0)
    throw unsupported('network rules', 'Give the policy a credential, and the broker adds it.');
  if (rest.egressProxy) throw unsupported('an egress proxy for one sandbox', 'Set upstream.proxy in config.yaml.');
  if (rest.dnsServers?.length) throw unsupported('DNS servers for one sandbox', 'The broker resolves every name.');
  const deniesAll = allow_internet_access === false || denyOut?.includes(ALL_TRAFFIC);
  const fix = `Deny ${ALL_TRAFFIC}, and list the hosts to keep in allowOut.`;
  if (!deniesAll && denyOut?.length) throw unsupported('denying single addresses', fix);
  if (allowOut?.includes(ALL_TRAFFIC) || (!deniesAll && !allowOut?.length)) return null;
  if (!deniesAll) throw unsupported('allowing more than the policy does', fix);
  return (allowOut ?? []).map((target) => {
    const host = target.toLowerCase().replace(/\/32$/, '');
    if (/^(\*\.)?[a-z\d_.-]+$/.test(host)) return host;
    throw unsupported(`${JSON.stringify(target)} in allowOut`, 'List host names or single IPv4 addresses.');
  });
}

/** Gives the narrowing that leaves only these hosts, and that this caller may lift. */
export function ceilingOf(actor: Actor, hosts: Hosts): (PolicyText & Narrowing) | undefined {
  if (!hosts) return undefined;
  const urls = [...new Set([OWN_HOST, ...hosts])].flatMap((host) => [`https://${host}/**`, `http://${host}/**`]);
  const text = JSON.stringify({ version: 1, name: CEILING_NAME, rules: urls.map((allow) => ({ allow })) });
  return { text, file: 'allowOut', liftableBy: callerKeyOf(actor) };
}

/** Gives the hosts that E2B's network options have left a sandbox, whoever set them. */
export function hostsLeft({ narrowing }: Pick<SandboxRecord, 'narrowing'>): Hosts {
  return hostsUnder(narrowingsIn(narrowing));
}

/** Replaces what this caller has set before. It never lifts what anyone else has set. */
export async function updateNetwork(entries: Entries, actor: Actor, id: string, network: Network): Promise<void> {
  const asked = hostsOf(network);
  await entries.sandboxes.access.replaceNarrowing(actor, id, ceilingOf(actor, asked), (own, others) => {
    if (covers(hostsUnder(others), asked)) return covers(hostsUnder(own), asked) ? 'narrows' : 'lifts';
    const message = `Another caller or an earlier release has narrowed the network of sandbox ${id}, so this key can only narrow it further.`;
    throw new OutkeyError('permission_denied', message, 'Create another sandbox, or list fewer hosts.');
  });
  await entries.sandboxes.change(actor, id, ({ record }) => entries.change(id, { hosts: hostsLeft(record) }));
}

function hostsUnder(narrowings: readonly Narrowing[]): Hosts {
  return narrowings.map(hostsIn).reduce(intersect, null);
}

/** A narrowing that did not come from E2B's options counts as part of the policy, which E2B's API does not show. */
function hostsIn({ text }: Narrowing): Hosts {
  const rules = ceilingSchema.safeParse(parseJson(text)).data?.rules;
  const hosts = rules?.flatMap(({ allow }) => /^https:\/\/([^/]+)\/\*\*$/.exec(allow)?.[1] ?? []);
  return hosts?.filter((host) => host !== OWN_HOST) ?? null;
}

function intersect(a: Hosts, b: Hosts): Hosts {
  if (!a || !b) return a ?? b;
  return [...new Set([...b, ...a])].filter((host) => covers(a, [host]) && covers(b, [host]));
}

function covers(wider: Hosts, hosts: Hosts): boolean {
  return !wider || (hosts !== null && hosts.every((host) => wider.some((pattern) => hostMatches(pattern, host))));
}
