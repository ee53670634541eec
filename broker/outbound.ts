// The calls that the authority makes itself. Their code is loaded late, since most commands send nothing.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Config, WebhookConfig } from '../core/config.ts';
import { OutkeyError } from '../core/errors.ts';
import { DEFAULT_TENANT } from '../core/home.ts';
import type { Secret } from '../core/secret.ts';
import type { Approval } from './access/approval.ts';
import { approvalEvent, lapseEvent, sendEvent, type WebhookEvent } from './access/webhooks.ts';
import { isShipped, type Report, Shipper } from './audit/export/otlp.ts';
import type { AuditService } from './audit/service.ts';
import type { Lapses } from './mint/lapses.ts';
import type { Token } from './mint/minter.ts';
import type { Call, RecordedCall } from './mint/recorded-call.ts';
import type { IssuerCall } from './mint/tokens.ts';
import type { Dialer, Post, PostReply } from './net/dial.ts';
import { targetOf } from './policy/pattern.ts';
import type { OpenSecret } from './secrets/secret-rows.ts';
import type { Secrets } from './secrets/secrets.ts';
import type { BrokerStore } from './store/tables.ts';

const APPROVAL_RETRIES_MS = [1000, 5000];
/** The host's own calls follow no policy, and guardrails are for sandboxes. */
const NO_POLICY = { name: '', hash: '', layers: [] };

export type Send = (call: Pick<RecordedCall, 'method' | 'url' | 'headers' | 'body'>) => Promise<PostReply>;

interface Parts {
  readonly store: BrokerStore;
  readonly config: Config;
  readonly secrets: Secrets;
  readonly lapses: Lapses;
  readonly auditService: AuditService;
}

export class Outbound {
  readonly #parts: Parts;
  #dial: Dialer | undefined;
  #shipper: Shipper | undefined;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  readonly call: Call = async (call) => {
    const { callRecorded } = await import('./mint/recorded-call.ts');
    return callRecorded(call, this.#post, await this.#parts.auditService.writer());
  };

  /** Makes a call that carries no stored secret, and so needs no record. */
  readonly send: Send = async ({ method, url, headers, body }) => {
    const target = targetOf(method, url);
    return this.#post({ target, query: target.query, headers, body });
  };

  /** Opens a secret of the default tenant. A call through `send` is recorded first, and held to its sealed hosts. */
  async withHostSecret(name: string, purpose: string): Promise<{ secret: Secret; send: Send }> {
    const opened = await this.#open(DEFAULT_TENANT, name);
    const attribution = { tenant: DEFAULT_TENANT, sandbox: null, vmm: null };
    const send: Send = (call) => this.call({ ...call, attribution, policy: NO_POLICY, purpose, secrets: [opened] });
    return { secret: opened.value, send };
  }

  async callIssuer(call: IssuerCall): Promise<Token> {
    const { callIssuer } = await import('./mint/issuer-call.ts');
    return callIssuer(call, this.call);
  }

  /** Calls the approval webhook, if there is one. The question is listed whether or not this succeeds. */
  async announceApproval(tenant: string, approval: Approval): Promise<void> {
    const { webhook } = this.#parts.config.approvals;
    if (!webhook) return;
    const event = approvalEvent(tenant, approval, this.#parts.config.console?.url);
    const send = (): Promise<void> => this.#send(webhook, tenant, event);
    let sent = send();
    for (const delayMs of APPROVAL_RETRIES_MS) sent = sent.catch(() => sleep(delayMs, null, { ref: false }).then(send));
    await sent;
  }

  /** Tells the consent webhook, if there is one, of a batch of lapses. Says whether more are waiting. */
  async announceLapses(report: (error: unknown) => void): Promise<boolean> {
    const { webhook } = this.#parts.config.consent;
    if (!webhook) return false;
    return this.#parts.lapses.announceDue((secret) => this.#send(webhook, secret.tenant, lapseEvent(secret)), report);
  }

  /** Sends a batch of audit records to the collector, and says whether more are waiting. */
  async shipAudit(report: Report): Promise<boolean> {
    const { store, config, auditService } = this.#parts;
    const { otlp } = config.audit;
    if (!otlp) return false;
    const target = targetOf('POST', otlp.url);
    this.#shipper ??= new Shipper(store, auditService.chains, async (body) => {
      const key = otlp.secret && { [otlp.header]: (await this.#open(DEFAULT_TENANT, otlp.secret)).value.reveal() };
      const headers = { 'content-type': 'application/json', ...key };
      return this.#post({ target, query: target.query, headers, body });
    });
    return this.#shipper.ship(report);
  }

  /** Whether the collector, if there is one, has all of the chain. */
  async hasShipped(chain: string): Promise<boolean> {
    const { store, config, auditService } = this.#parts;
    return !config.audit.otlp || isShipped(store, auditService.chains.folder, chain);
  }

  async #send({ url, secret }: WebhookConfig, tenant: string, event: WebhookEvent): Promise<void> {
    await sendEvent(event, url, (await this.#open(tenant, secret)).value, this.#post);
  }

  async #open(tenant: string, name: string): Promise<OpenSecret> {
    const secret = await this.#parts.secrets.open({ tenant, name });
    if (secret) return secret;
    throw new OutkeyError(
      'missing_secret',
      `The secret "${name}" is not set.`,
      `echo "$KEY" | outkey secret set ${name}`,
    );
  }

  readonly #post: Post = async (request) => {
    const { post } = await import('./proxy/upstream/post.ts');
    this.#dial ??= (await import('./net/dial.ts')).createDialer(this.#parts.config.upstream);
    return post(request, this.#dial);
  };
}
