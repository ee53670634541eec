// One consent, from the settings of its provider to the stored token. The token goes nowhere but into the store.
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import { Secret } from '../../core/secret.ts';
import type { PendingConsent } from '../access/pending-consents.ts';
import type { Authority } from '../authority.ts';
import { MintFault } from '../mint/minter.ts';
import { Refusal } from '../net/refusal.ts';
import type { Send } from '../outbound.ts';
import { secretsOf } from '../policy/credentials.ts';
import { type Mint, type OAuth2Mint, providerOf } from '../policy/mint-kinds.ts';
import type { DiscoveredClient, OpenSecret } from '../secrets/secret-rows.ts';
import { accountOf, wouldReplace } from './account.ts';
import { discover } from './discovery.ts';
import { ProviderRefusal } from './oauth-fetch.ts';
import { type Granted, isProtocolFault, Provider, type ProviderSettings } from './provider.ts';
import type { ConsentTarget } from './target.ts';
import type { Connected } from './views.ts';

export type FlowDeps = Pick<Authority, 'outbound' | 'overrides' | 'pendingConsents' | 'secrets'>;

/** All that is needed to go on with a consent in another call, or on another node. */
export interface FlowState {
  readonly target: ConsentTarget;
  readonly settings: ProviderSettings;
  readonly discovered?: DiscoveredClient | undefined;
}

export class ConsentFlow {
  readonly state: FlowState;
  readonly provider: Provider;
  readonly #deps: FlowDeps;

  /** Without `redirectUrl`, this is the device flow. */
  static async begin(deps: FlowDeps, target: ConsentTarget, redirectUrl: string | undefined): Promise<ConsentFlow> {
    const { mint, consent } = target.credential;
    const present = target.replace ? undefined : await deps.secrets.describe(target.secret);
    // The user is spared a consent that would be refused at its end.
    if (present?.account === null) throw wouldReplace(present, undefined);
    if (!consent && mint?.kind === 'mcp') {
      const settings = await discover(mint, redirectUrl, sendFor(deps, target, []));
      return ConsentFlow.resume(deps, { target, settings, discovered: settings.client });
    }
    const client = mint as OAuth2Mint;
    if (!consent || (redirectUrl === undefined && consent.deviceUrl === undefined)) {
      const fix = 'Connect through a browser, or give its consent a "deviceUrl".';
      throw invalidInput(`"${target.credential.name}" has no device flow.`, fix);
    }
    const scopes = consent.scopes.length > 0 ? consent.scopes : client.scopes;
    return ConsentFlow.resume(deps, { target, settings: { ...consent, scopes, client } });
  }

  static async resume(deps: FlowDeps, state: FlowState): Promise<ConsentFlow> {
    const { credential, secret } = state.target;
    const open = async (name: string): Promise<OpenSecret> => {
      const shared = await deps.secrets.open({ tenant: secret.tenant, name });
      if (shared) return shared;
      const message = `The OAuth client of "${credential.name}" needs the secret "${name}", which is not set.`;
      throw new OutkeyError('missing_secret', message, `echo "$KEY" | outkey secret set ${name}`);
    };
    const names = secretsOf(credential).filter((name) => name !== secret.name);
    return new ConsentFlow(deps, state, await Promise.all(names.map(open)));
  }

  private constructor(deps: FlowDeps, state: FlowState, clientSecrets: readonly OpenSecret[]) {
    const { target, settings, discovered } = state;
    const shared = clientSecrets.find(({ name }) => name === target.credential.secret)?.value.reveal();
    this.state = state;
    this.#deps = deps;
    const send = sendFor(deps, target, clientSecrets);
    this.provider = new Provider(settings, discovered?.clientSecret ?? shared ?? '', send);
  }

  /** Stores the token, unless it would replace another account's, or its subject has been removed. */
  async keep(pending: PendingConsent<unknown>, granted: Granted): Promise<Connected> {
    const { target, settings, discovered } = this.state;
    const { refresh_token, access_token, expires_in, scope } = granted.reply;
    const account = await accountOf(settings, granted, sendFor(this.#deps, target, []));
    const expiresAt = expires_in ? Date.now() + 1000 * expires_in : null;
    const accessToken = refresh_token === undefined ? { expiresAt } : undefined;
    const consent = { provider: providerOf(target.credential.mint as Mint), account, discovered, accessToken };
    function checkReplaced(present: OpenSecret): void {
      const isSame = account !== undefined && present.consent?.account?.id === account.id;
      if (!isSame && !target.replace) throw wouldReplace(present, account);
    }
    const { pendingConsents, secrets } = this.#deps;
    const stored = await pendingConsents.unlessRemoved(pending, () =>
      secrets.setConsented(target.secret, new Secret(refresh_token ?? access_token), { consent, checkReplaced }),
    );
    if (!stored)
      throw new OutkeyError('not_found', 'This consent has just expired, or its subject was removed.', 'Start again.');
    // GitHub and Slack separate scopes by commas. A provider that lists none has given those that were asked for.
    const given = scope ? scope.split(/[ ,]+/) : settings.scopes;
    return {
      state: 'connected',
      ...{ policy: target.policy.name, credential: target.credential.name, subject: stored.subject ?? null },
      ...{ secret: stored.name, version: stored.version, account: stored.account },
      missingScopes: settings.scopes.filter((each) => each !== 'offline_access' && !given.includes(each)),
    };
  }
}

/** Words a provider's fault for the one who asked. Any other error stays as it is. */
export function explained({ credential }: ConsentTarget, error: unknown): unknown {
  if (error instanceof ProviderRefusal && error.code === 'access_denied')
    return new OutkeyError('consent_denied', `The user declined to connect "${credential.name}".`, 'Ask again.');
  const isFault = error instanceof MintFault || error instanceof Refusal || isProtocolFault(error);
  if (!isFault) return error;
  const message = `"${credential.name}" could not be connected: ${error.message.replace(/\.$/, '')}.`;
  const fix = "Check the client's id, secret, scopes and redirect URL with the provider, and start again.";
  return new OutkeyError('consent_failed', message, fix);
}

/** Each call is recorded. `secrets` are those of the OAuth client that it carries. */
function sendFor({ outbound, overrides }: FlowDeps, target: ConsentTarget, secrets: readonly OpenSecret[]): Send {
  const { policy, credential, secret } = target;
  const { tenant, subject } = secret;
  return async (call) => {
    const { layers } = (await overrides.load(tenant))({ lineage: [], narrowing: [] });
    return outbound.call({
      ...call,
      attribution: { tenant, subject, sandbox: null, vmm: null },
      policy: { ...policy, layers },
      purpose: `connecting ${credential.name}`,
      secrets,
      identity: secrets.find(({ name }) => name === credential.certificate)?.value,
    });
  };
}
