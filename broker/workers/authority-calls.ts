// What a worker may ask of the authority. It is told only what the policies of its own sandboxes call for.
import { LRUCache } from 'lru-cache';
import type { Logger } from 'pino';
import type { Config } from '../../core/config.ts';
import { OutkeyError } from '../../core/errors.ts';
import { Descriptor } from '../../core/ipc-channel.ts';
import type { Authority } from '../authority.ts';
import type { TokenOrder } from '../mint/tokens.ts';
import type { Connect } from '../net/connect.ts';
import { Refusal } from '../net/refusal.ts';
import { certificateSourceOf } from '../policy/credentials.ts';
import { type LimitClaim, limitFor, resolveLimits } from '../policy/limits.ts';
import type { Limit } from '../policy/model.ts';
import { secretIdOf } from '../secrets/policy-secrets.ts';
import type { SecretId } from '../secrets/secret-id.ts';
import { approvalCalls } from './approval-calls.ts';
import type { Attachment } from './attachment.ts';
import { takeDescriptor } from './descriptors.ts';
import type { AuthorityHandlers } from './process.ts';
import type { Share } from '../access/rate-limits.ts';

/** A share that is forgotten only wastes some of a budget. */
const MAX_OPEN_SHARES = 4096;

/** For a minted credential a worker gets the token, and never the secret that buys it. */
type Entitlement = { kind: 'stored secret'; id: SecretId | undefined } | { kind: 'minted token'; order: TokenOrder };

/** `served` finds one of this worker's attachments, and `servedAll` lists them. */
export function authorityCalls(
  { authority, config, log }: { authority: Authority; config: Config; log: Logger },
  connectTo: Connect,
  served: (sandbox: string) => Attachment | undefined,
  servedAll: () => Attachment[],
): AuthorityHandlers {
  const own = (sandbox: string): Attachment => served(sandbox) ?? notEntitled();
  const shares = new LRUCache<number, Share>({ max: MAX_OPEN_SHARES });
  let lastShare = 0;
  return {
    async dial({ sandbox, ...origin }) {
      const attachment = own(sandbox);
      if (attachment.dials >= 2 * config.broker.limits.connections)
        return { error: 'upstream_unreachable', reason: 'Too many connections to origins are being made. Wait.' };
      attachment.dials += 1;
      try {
        // No turn of the event loop comes between, so Node has read none of the origin's bytes.
        return new Descriptor(takeDescriptor(await connectTo(origin)));
      } catch (error) {
        if (error instanceof Refusal) return { error: error.error, reason: error.message };
        throw error;
      } finally {
        attachment.dials -= 1;
      }
    },
    async lease({ sandbox, source, purpose }) {
      const entitlement = entitlementTo(own(sandbox), source);
      const lease = await (entitlement.kind === 'minted token'
        ? authority.leaseToken(entitlement.order, { mayMint: purpose === 'send' })
        : entitlement.id && authority.leaseSecret(entitlement.id));
      return lease && { ...lease, value: lease.value.reveal(), retired: lease.retired.map((value) => value.reveal()) };
    },
    async invalidateToken({ sandbox, source }) {
      const entitlement = entitlementTo(own(sandbox), source);
      if (entitlement.kind === 'minted token') await authority.tokens.invalidateToken(entitlement.order);
    },
    placeholders: (sandbox) => authority.secrets.placeholders(own(sandbox).tenant),
    issuer({ tenant, root }) {
      if (!servedAll().some(({ trust }) => trust.tenant === tenant && trust.root === root)) notEntitled();
      return authority.certificateAuthorities.issuer({ tenant, root });
    },
    attachWorkload: ({ sandbox, token }) => own(sandbox).attachWorkload?.(token) ?? notEntitled(),
    async reserve({ sandbox, limits, wanted }) {
      const outcome = await authority.reserve(own(sandbox).tenant, limitsOf(own(sandbox), limits), wanted);
      if ('label' in outcome) return outcome;
      const { requests, validMs } = outcome;
      if (requests > 1) shares.set(lastShare + 1, outcome);
      return { id: ++lastShare, requests, validMs };
    },
    async giveBack({ id, unused }) {
      // A worker can give back only what it took, and only once.
      const share = shares.get(id);
      shares.delete(id);
      await share?.giveBack(Math.min(unused, share.requests - 1));
    },
    reserveTokens: ({ sandbox, limits, ...amounts }) =>
      authority.tokenBudgets.reserve(own(sandbox).tenant, limitsOf(own(sandbox), limits), amounts),
    settleTokens: ({ id, used }) => authority.tokenBudgets.settle(id, used),
    taint: ({ sandbox, taints, rule }) => own(sandbox).taint(taints, rule),
    ...approvalCalls(authority, own, log),
  };
}

function limitsOf({ attribution, policy }: Attachment, claims: readonly LimitClaim[]): Limit[] {
  const limits = resolveLimits(policy, claims);
  if (!limits?.length) notEntitled();
  return limits.map((each) => limitFor(attribution.subject, each));
}

/** Throws unless the sandbox's policy names this source and the sandbox is not revoked. A worker has no say in the subject. */
function entitlementTo({ attribution, policy }: Attachment, source: string): Entitlement {
  if (policy.revoked !== undefined) notEntitled();
  const presenter = policy.credentials.find((each) => certificateSourceOf(each) === source);
  if (presenter?.certificate)
    return { kind: 'stored secret', id: secretIdOf(attribution, presenter, presenter.certificate) };
  const credential = policy.credentials.find((each) => each.source === source);
  if (!credential) notEntitled();
  const { mint } = credential;
  if (!mint) return { kind: 'stored secret', id: secretIdOf(attribution, credential, credential.secret) };
  return { kind: 'minted token', order: { attribution, policy, credential: { ...credential, mint } } };
}

function notEntitled(): never {
  throw new OutkeyError('unavailable', 'The sandbox or its policy changed during the request.', 'Try again.');
}
