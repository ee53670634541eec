// Asks users for their consent. Each method checks the caller, and a state serves once, for one subject and credential.
import { randomBytes } from 'node:crypto';
import type { Actor } from '../../core/actor.ts';
import { isLoopback } from '../../core/endpoint.ts';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import type { PendingConsent } from '../access/pending-consents.ts';
import { intentOf, perform } from '../audit/write/intent.ts';
import type { Authority } from '../authority.ts';
import { isConnectable, subjectSecretOf } from '../policy/credentials.ts';
import type { SecretInfo } from '../secrets/secret-rows.ts';
import { ConsentFlow, explained, type FlowDeps, type FlowState } from './flow.ts';
import type { CodeRequest, Granted } from './provider.ts';
import { type ConsentTarget, requireConnector, consentTargetOf } from './target.ts';
import type {
  Connected,
  ConsentRequest,
  Polled,
  StartedConsent,
  StartedDeviceConsent,
  SubjectCredential,
} from './views.ts';

const CODE_SECONDS = 600;
const MAX_DEVICE_SECONDS = 1800;
/** RFC 8628, section 3.5. */
const SLOW_DOWN_SECONDS = 5;

type Deps = FlowDeps & Pick<Authority, 'auditService' | 'compiler' | 'policies' | 'requireUpgraded'>;

interface Details extends FlowState {
  readonly code?: Omit<CodeRequest, 'state'>;
  readonly deviceCode?: string;
}

export class ConsentService {
  readonly #deps: Deps;

  constructor(deps: Deps) {
    this.#deps = deps;
  }

  async start(actor: Actor, request: ConsentRequest & { redirectUrl: string }): Promise<StartedConsent> {
    const code = { verifier: randomText(), redirectUrl: checkRedirectUrl(request.redirectUrl) };
    return this.#begin(actor, request, code.redirectUrl, async (flow) => {
      const { state, expiresAt } = await this.#remember(
        { ...flow.state, code },
        { seconds: CODE_SECONDS, intervalSeconds: 0 },
      );
      return { url: await flow.provider.authorizationUrl({ ...code, state }), expiresAt };
    });
  }

  /**
   * Takes the URL that the provider sent the user back to. `subject` is who that user is known to be, so that nobody can
   * have a stranger finish a consent that they began for themselves.
   */
  async finish(actor: Actor, { url, subject }: { url: string; subject?: string | undefined }): Promise<Connected> {
    const callback = new URLSearchParams(/\?([^#]*)/.exec(url)?.[1]);
    const pending = await this.#find(actor, callback.get('state') ?? '');
    const { state, details } = pending;
    const { code } = details;
    if (!code || !(await this.#deps.pendingConsents.spend(pending))) throw noSuchConsent();
    return this.#connect(actor, details.target, async () => {
      requireSubject(pending, subject);
      const flow = await ConsentFlow.resume(this.#deps, details);
      return flow.keep(pending, await flow.provider.exchangeCode({ ...code, state }, callback));
    });
  }

  startDevice(actor: Actor, request: ConsentRequest): Promise<StartedDeviceConsent> {
    return this.#begin(actor, request, undefined, async (flow) => {
      const { deviceCode, userCode, url, intervalSeconds, seconds } = await flow.provider.startDevice();
      const timing = { seconds: Math.min(seconds, MAX_DEVICE_SECONDS), intervalSeconds };
      const { state, expiresAt } = await this.#remember({ ...flow.state, deviceCode }, timing);
      return { id: state, url, userCode, intervalSeconds, expiresAt };
    });
  }

  /** Asks the provider at most once in each interval, however often it is called. */
  async poll(actor: Actor, id: string): Promise<Polled> {
    const { pendingConsents } = this.#deps;
    const pending = await this.#find(actor, id);
    const { target, deviceCode } = pending.details;
    if (deviceCode === undefined) throw noSuchConsent();
    const { intervalSeconds } = pending;
    if (!(await pendingConsents.claimPoll(pending))) return { state: 'pending', intervalSeconds };
    const flow = await ConsentFlow.resume(this.#deps, pending.details);
    const polling = flow.provider.pollDevice(deviceCode);
    const outcome = await polling.catch(() => 'failed');
    if (outcome === 'pending') return { state: 'pending', intervalSeconds };
    if (outcome === 'too fast') {
      await pendingConsents.setInterval(pending, intervalSeconds + SLOW_DOWN_SECONDS);
      return { state: 'pending', intervalSeconds: intervalSeconds + SLOW_DOWN_SECONDS };
    }
    if (!(await pendingConsents.spend(pending))) throw noSuchConsent();
    return this.#connect(actor, target, async () => flow.keep(pending, (await polling) as Granted));
  }

  /** Says what a subject still has to connect, before a sandbox is made for it. */
  async credentials(
    actor: Actor,
    { policy, subject }: { policy: string; subject: string },
  ): Promise<SubjectCredential[]> {
    if (actor.role !== 'auditor') requireConnector(actor, { name: policy, isApplied: true }, subject);
    const { policies, secrets } = this.#deps;
    const stored = await secrets.list({ tenant: actor.tenant, subject });
    return (await policies.get(actor.tenant, policy)).credentials.flatMap((credential) => {
      const secret = subjectSecretOf(credential);
      if (secret === undefined) return [];
      const own = stored.find(({ name }) => name === secret);
      const state = stateOf(own);
      return {
        credential: credential.name,
        secret,
        state,
        account: own?.account ?? null,
        connectable: isConnectable(credential),
      };
    });
  }

  async #begin<Started>(
    actor: Actor,
    request: ConsentRequest,
    redirectUrl: string | undefined,
    start: (flow: ConsentFlow) => Promise<Started>,
  ): Promise<Started> {
    const target = await consentTargetOf(this.#deps, actor, request);
    // The user is spared a consent that could not be stored.
    await this.#deps.requireUpgraded('subjects or consents');
    return this.#audited(actor, 'consent.start', target, async () =>
      start(await ConsentFlow.begin(this.#deps, target, redirectUrl)),
    );
  }

  async #remember(
    details: Details,
    { seconds, intervalSeconds }: { seconds: number; intervalSeconds: number },
  ): Promise<PendingConsent<Details>> {
    const { tenant, subject } = details.target.secret;
    const expiresAt = new Date(Date.now() + 1000 * seconds).toISOString();
    const pending = { tenant, subject, state: randomText(), details, intervalSeconds, expiresAt };
    await this.#deps.pendingConsents.add(pending);
    return pending;
  }

  async #find(actor: Actor, state: string): Promise<PendingConsent<Details>> {
    const pending = await this.#deps.pendingConsents.find<Details>({ tenant: actor.tenant, state });
    if (!pending) throw noSuchConsent();
    requireConnector(actor, pending.details.target.policy, pending.subject);
    return pending;
  }

  #connect(actor: Actor, target: ConsentTarget, work: () => Promise<Connected>): Promise<Connected> {
    // The log outlasts a subject's removal, so it does not name the account.
    return this.#audited(actor, 'secret.connect', target, work, ({ version }) => ({ version }));
  }

  #audited<Result>(
    actor: Actor,
    action: string,
    target: ConsentTarget,
    work: () => Promise<Result>,
    detailsOf?: (result: Result) => Record<string, number>,
  ): Promise<Result> {
    const { policy, credential, secret, replace } = target;
    const details = { policy: policy.name, credential: credential.name, replace: replace || undefined };
    return perform(
      this.#deps.auditService,
      intentOf(actor, { action, target: secret.name, subject: secret.subject, details }),
      () => work().catch((error: unknown) => Promise.reject(explained(target, error))),
      (result) => ({ details: detailsOf?.(result) }),
    );
  }
}

function stateOf(own: SecretInfo | undefined): SubjectCredential['state'] {
  if (!own) return 'missing';
  return own.lapse ? 'lapsed' : 'set';
}

function requireSubject(pending: PendingConsent<unknown>, subject: string | undefined): void {
  if (pending.subject === subject) return;
  const fix = 'Give the subject of the user who is signed in. If that is what you gave, start again for that user.';
  throw new OutkeyError('permission_denied', 'This consent was started for another subject, and is now void.', fix);
}

/** The text is kept as it was given, since providers compare it letter by letter. */
function checkRedirectUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const isSafe = url?.protocol === 'https:' || (url?.protocol === 'http:' && isLoopback(url.hostname));
  if (isSafe && !text.includes('#')) return text;
  throw invalidInput('The redirect URL would expose the code.', 'Use https, or http on loopback, and no "#".');
}

function randomText(): string {
  return randomBytes(32).toString('base64url');
}

function noSuchConsent(): OutkeyError {
  return new OutkeyError(
    'not_found',
    'This consent has been used or has expired, or was never started.',
    'Start again.',
  );
}
