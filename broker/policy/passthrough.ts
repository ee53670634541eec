// Hosts whose traffic the broker does not read: TLS by its server name (`passthrough`), and raw TCP by address (`tcp`).
import { hash } from 'node:crypto';
import { invalidPolicy } from '../../core/errors.ts';
import { addressOf, canonicalHostPattern, hostMatches, parseAuthority } from '../net/host.ts';
import type { PassthroughRule, Policy, PolicyLayer, Rule } from './model.ts';
import { postgresHostsOf } from './postgres.ts';
import { holdsUnder } from './taint.ts';

const HTTPS_PORT = 443;
/** 198.18.1.0 to 198.19.254.255: RFC 2544's range, less the blocks of the common address and of the guest's link. */
const FIRST_BLOCK = 1;
const BLOCKS = 510;

export function parsePassthrough(text: string): PassthroughRule {
  const { host, port = HTTPS_PORT } = parseAuthority(text.trim(), canonicalHostPattern) ?? {};
  if (host !== undefined && !addressOf(host)) return { kind: 'tls', host, port, label: `passthrough: ${text}` };
  throw invalidPolicy(
    `"${text}" is not a host name with an optional port.`,
    'Write it like pinned.example.com, with no scheme or path.',
  );
}

export function parseRawTcp(text: string): PassthroughRule {
  const { host, port } = parseAuthority(text.trim(), canonicalHostPattern) ?? {};
  if (host !== undefined && port !== undefined && !host.includes('*'))
    return { kind: 'tcp', host, port, label: `tcp: ${text}` };
  throw invalidPolicy(`"${text}" is not one host and a port.`, 'Write it like db.example.com:5432.');
}

/**
 * Nothing passes unread that a rule would have to read, that a ceiling does not list, or that may be a write which must
 * be held.
 */
export function passthroughFor(
  policy: Policy,
  kind: PassthroughRule['kind'],
  host: string,
  port: number,
): PassthroughRule | undefined {
  const isListed = (each: PassthroughRule): boolean =>
    each.kind === kind && each.port === port && hostMatches(each.host, host);
  const restricts = (rule: Rule): boolean =>
    (rule.verdict !== 'allow' || rule.taints.length > 0) &&
    hostMatches(rule.pattern.host, host) &&
    holdsUnder(rule, policy.taints);
  const found = policy.passthroughRules.find(isListed);
  if (!found || policy.revoked !== undefined || policy.holdsWrites) return undefined;
  if (policy.taints?.length && policy.rules.some((rule) => rule.whenTainted.length > 0 && restricts(rule)))
    return undefined;
  const objects = (layer: PolicyLayer): boolean =>
    layer.rules.some(restricts) || (layer.isCeiling && !layer.passthroughRules.some(isListed));
  return policy.layers.some(objects) ? undefined : found;
}

/**
 * What a guest dials to reach a raw TCP host, since no bytes will say which was meant. It follows from the name
 * alone, so one that a guest has cached stays right through any change of policy, restart or branch.
 */
export function guestAddressOf(host: string): string {
  if (addressOf(host)) return host;
  const digest = hash('sha256', host, 'buffer');
  const block = FIRST_BLOCK + (digest.readUInt32BE(0) % BLOCKS);
  return `198.${18 + (block >> 8)}.${block & 0xff}.${digest.readUInt8(4)}`;
}

/** The raw TCP host that an address stands for. */
export function rawHostAt(policy: Policy, address: string): string | undefined {
  return rawHostsOf(policy).find((host) => guestAddressOf(host) === address);
}

/** The hosts that have an address of their own in a guest: those of raw TCP and of PostgreSQL. */
export function rawHostsOf(policy: Policy): string[] {
  return [
    ...policy.passthroughRules.flatMap(({ kind, host }) => (kind === 'tcp' ? host : [])),
    ...postgresHostsOf(policy),
  ];
}
