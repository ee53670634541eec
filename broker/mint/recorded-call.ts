// A call to a provider of tokens. It leaves as a guest's request would: recorded first, and past the same guards.
import { randomUUID } from 'node:crypto';
import type { Secret } from '../../core/secret.ts';
import type { Attribution } from '../audit/record.ts';
import type { AuditWriter } from '../audit/write/writer.ts';
import type { Post, PostReply } from '../net/dial.ts';
import { decide } from '../policy/decide.ts';
import type { Policy, PolicyLayer } from '../policy/model.ts';
import { targetOf } from '../policy/pattern.ts';
import { mayGoTo } from '../secrets/sealed-hosts.ts';
import type { SecretInfo } from '../secrets/secret-rows.ts';
import { MintFault, type TokenRequest } from './minter.ts';

export interface RecordedCall extends TokenRequest {
  readonly attribution: Attribution;
  readonly policy: Pick<Policy, 'name' | 'hash' | 'layers'>;
  /** The audit log has this in place of a rule. */
  readonly purpose: string;
  readonly method: 'GET' | 'POST';
  readonly url: string;
  /** The secrets that the call carries. The audit log names the first. */
  readonly secrets: readonly Pick<SecretInfo, 'name' | 'subject' | 'version' | 'hosts'>[];
  /** A client certificate with its key. */
  readonly identity?: Secret | undefined;
  /** This runs before the call's end is recorded, which may fail. */
  readonly keep?: (reply: PostReply) => Promise<void>;
}

/** Fails with a `MintFault` or a `Refusal`. */
export type Call = (call: RecordedCall) => Promise<PostReply>;

export async function callRecorded(call: RecordedCall, post: Post, audit: AuditWriter): Promise<PostReply> {
  const { attribution, policy, secrets, identity, headers, body } = call;
  const { query, headers: _none, ...target } = targetOf(call.method, call.url);
  requireGuardrails(call);
  const sealed = secrets.find((each) => !mayGoTo(each, target.host));
  if (sealed) throw new MintFault(`the secret "${sealed.name}" is sealed to other hosts than ${target.host}`);

  const requestId = randomUUID();
  await audit.ready();
  audit.append(attribution, {
    type: 'start',
    requestId,
    ...{ policy: policy.name, policyHash: policy.hash, rule: call.purpose },
    ...target,
    verdict: 'allow',
    secret: secrets[0]?.name ?? null,
    secretVersion: secrets[0]?.version ?? null,
    subjectSecret: secrets.find(({ subject }) => subject !== undefined)?.name,
  });
  const reply = await post({ target, query: call.query ?? query, headers, body, identity }).catch((error: unknown) => {
    audit.append(attribution, { type: 'end', requestId, status: null, error: 'mint_failed' });
    throw error;
  });
  try {
    await call.keep?.(reply);
  } finally {
    audit.append(attribution, { type: 'end', requestId, status: reply.status });
  }
  return reply;
}

/** Without this, a policy could name any host as its token endpoint. A grant is for the guest, and does not count. */
function requireGuardrails({ policy: { name, hash, layers }, method, url }: RecordedCall): void {
  const empty = { name, hash, text: '', credentials: [], passthroughRules: [], tests: [], layers: [] };
  const objects = ({ kind, isCeiling, rules }: PolicyLayer): boolean => {
    if (kind !== 'guardrails') return false;
    const { verdict, rule } = decide({ ...empty, rules }, targetOf(method, url));
    return verdict !== 'allow' && (isCeiling || rule !== undefined);
  };
  if (layers.some(objects)) throw new MintFault(`the guardrails do not allow ${method} ${url}`);
}
