// The audit stage of an HTTP request: what its entry has beyond that of a connection.
import type { Outcome } from '../../audit/record.ts';
import { withBody } from '../../http/message.ts';
import { SELF_SERVICE_HOST } from '../../net/host.ts';
import type { Refusal } from '../../net/refusal.ts';
import type { Request } from '../../policy/model.ts';
import { MAX_OBSERVED_BYTES, observedOperations, protocolOf, recordedOperations } from '../../policy/observed.ts';
import { ProxyChallenge } from '../connection/proxy-token.ts';
import type { SandboxContext } from '../context.ts';
import type { Incoming } from '../downstream.ts';
import { EntryAudit } from '../entry-audit.ts';
import { Meter } from '../meter.ts';
import type { ReplyGuard } from '../reply/guard.ts';
import type { ModelUsage } from '../reply/model-usage.ts';
import type { RequestBody } from './request-body.ts';

/** HTTP/2 would carry a method of any length into the log. */
const MAX_METHOD_CHARACTERS = 32;

export class RequestAudit extends EntryAudit {
  #request: Request | undefined;
  #body: RequestBody | undefined;
  #guard: ReplyGuard | undefined;
  #usage: ModelUsage | undefined;
  /** True if no rule named the request's operations, so that the `end` record must. */
  #observesOperations = false;

  constructor(sandbox: SandboxContext, { request, route }: Incoming) {
    super(sandbox, 'port' in route ? route : {});
    this.facts.method = request.method.slice(0, MAX_METHOD_CHARACTERS) || null;
    this.facts.path = /^\/[^?#]*/.exec(request.url)?.[0] ?? null;
  }

  /** The canonical request with as much of its body as was read. Undefined if it could not be canonicalised. */
  get knownRequest(): Request | undefined {
    return this.#request && this.#body?.attachTo(this.#request);
  }

  noteRequest(request: Request, body: RequestBody): void {
    this.#request = request;
    this.#body = body;
    const { method, scheme, host, port, path } = request;
    Object.assign(this.facts, { method, scheme, host, port, path });
    if (request.isWebSocket) this.facts.websocket = true;
  }

  noteSelfService(): void {
    this.facts.verdict = 'allow';
    this.facts.rule = SELF_SERVICE_HOST;
  }

  /** The `end` record reads what these two have counted. */
  noteReaders(guard: ReplyGuard | undefined, usage: ModelUsage | undefined): void {
    this.#guard = guard;
    this.#usage = usage;
  }

  override refuse(refusal: Refusal, status: number | null): void {
    if (!this.isStarted) {
      if (refusal.error === 'foreign_key') this.facts.findings ??= ['foreign_key'];
      if (refusal instanceof ProxyChallenge) this.facts.quiet = true;
      this.facts.operations ??= this.#operationsIn(this.#body?.known);
    }
    super.refuse(refusal, status);
  }

  protected override newMeter(): Meter {
    this.#observesOperations = !this.facts.operations && !!this.#request && protocolOf(this.#request) !== undefined;
    return new Meter(this.#observesOperations ? MAX_OBSERVED_BYTES : 0);
  }

  protected override figures(): Partial<Outcome> {
    const scrubbed = this.#guard?.scrubber.count || undefined;
    return {
      scrubbed,
      findings: scrubbed ? ['echoed_secret'] : undefined,
      // The operations are read from the body as the guest sent it, which holds no secret.
      operations: this.#observesOperations ? this.#operationsIn(this.#body?.known ?? this.meter?.kept) : undefined,
      ...this.meter?.figures,
      ...this.#usage?.figures,
    };
  }

  #operationsIn(body: string | undefined): string[] | undefined {
    const request = this.knownRequest;
    return request && recordedOperations(observedOperations(withBody(request, body)));
  }
}
