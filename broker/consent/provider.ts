// One OAuth client's dealings with its provider: the authorization code flow with PKCE, and the device flow.
import * as oauth from 'oauth4webapi';
import { parseJson } from '../../core/text.ts';
import { isMapping } from '../../core/yaml-schema.ts';
import { isRefusal, knownErrorIn } from '../mint/issuer-errors.ts';
import { MintFault } from '../mint/minter.ts';
import { asClient, type OAuthClient } from '../mint/oauth2.ts';
import { Refusal } from '../net/refusal.ts';
import type { Send } from '../outbound.ts';
import type { ConsentSettings } from '../policy/mint-kinds.ts';
import { ProviderRefusal, through } from './oauth-fetch.ts';

/** RFC 8628, section 3.2. */
const DEFAULT_INTERVAL_SECONDS = 5;
/** The library needs an issuer. Where the policy names none, whatever would be compared with it is dropped first. */
const NO_ISSUER = 'https://issuer.invalid';

export interface ProviderSettings extends ConsentSettings {
  readonly client: OAuthClient;
  /** The provider has promised to name itself in each callback (RFC 9207). */
  readonly sendsIssuer?: boolean | undefined;
}

export interface CodeRequest {
  readonly state: string;
  readonly verifier: string;
  readonly redirectUrl: string;
}

export interface DeviceRequest {
  readonly deviceCode: string;
  readonly userCode: string;
  readonly url: string;
  readonly intervalSeconds: number;
  readonly seconds: number;
}

export interface Granted {
  readonly reply: oauth.TokenEndpointResponse;
  /** The claims of the ID token, if there is one from the issuer that the settings name. */
  readonly claims: oauth.IDToken | undefined;
}

/** The client's proof is added as the request leaves, in the one way that refreshes use too. */
const provenLater: oauth.ClientAuth = () => {};

export class Provider {
  readonly #settings: ProviderSettings;
  readonly #server: oauth.AuthorizationServer;
  readonly #client: oauth.Client;
  readonly #options: oauth.TokenEndpointRequestOptions;

  constructor(settings: ProviderSettings, clientSecret: string, send: Send) {
    const { client, issuer = NO_ISSUER } = settings;
    this.#settings = settings;
    this.#client = { client_id: client.clientId };
    this.#server = {
      issuer,
      token_endpoint: client.tokenUrl,
      device_authorization_endpoint: settings.deviceUrl,
      authorization_response_iss_parameter_supported: settings.sendsIssuer,
      // An ID token comes over TLS from the token endpoint itself, so its signature is not checked (OIDC, 3.1.3.7).
      id_token_signing_alg_values_supported: [
        'RS256',
        'PS256',
        'ES256',
        'ES384',
        'RS384',
        'RS512',
        'EdDSA',
        'Ed25519',
        'HS256',
      ],
    };
    this.#options = {
      additionalParameters: client.params,
      ...through(async ({ method, url, body }) => {
        const reply = await send({ method, url, ...asClient(client, clientSecret, new URLSearchParams(body)) });
        return isRefusal(reply)
          ? reply
          : { ...reply, text: JSON.stringify(standardised(parseJson(reply.text), settings)) };
      }),
    };
  }

  authorizationUrl(request: CodeRequest): Promise<string> {
    return authorizationUrlOf(this.#settings.url, this.#client, request, this.#wanted());
  }

  async exchangeCode({ state, verifier, redirectUrl }: CodeRequest, callback: URLSearchParams): Promise<Granted> {
    const [server, client] = [this.#server, this.#client];
    if (this.#settings.issuer === undefined) callback.delete('iss');
    let checked: URLSearchParams;
    try {
      checked = oauth.validateAuthResponse(server, client, callback, state);
    } catch (error) {
      if (!(error instanceof oauth.AuthorizationResponseError)) throw error;
      throw new ProviderRefusal(
        `the provider sent the user back with an error (${knownErrorIn(error.error)})`,
        error.error,
      );
    }
    const response = await oauth.authorizationCodeGrantRequest(
      server,
      client,
      provenLater,
      checked,
      redirectUrl,
      verifier,
      this.#options,
    );
    return grantedBy(await oauth.processAuthorizationCodeResponse(server, client, response));
  }

  async startDevice(): Promise<DeviceRequest> {
    const [server, client] = [this.#server, this.#client];
    const response = await oauth.deviceAuthorizationRequest(server, client, provenLater, this.#wanted(), this.#options);
    const started = await oauth.processDeviceAuthorizationResponse(server, client, response);
    return {
      deviceCode: started.device_code,
      userCode: started.user_code,
      url: requireHttps(started.verification_uri_complete ?? started.verification_uri),
      intervalSeconds: Math.min(60, Math.ceil(started.interval ?? DEFAULT_INTERVAL_SECONDS)),
      seconds: started.expires_in,
    };
  }

  /** The user may be halfway through, so a provider that is briefly unreachable or busy counts as `pending`. */
  async pollDevice(deviceCode: string): Promise<Granted | 'pending' | 'too fast'> {
    const [server, client] = [this.#server, this.#client];
    try {
      const response = await oauth.deviceCodeGrantRequest(server, client, provenLater, deviceCode, this.#options);
      return grantedBy(await oauth.processDeviceCodeResponse(server, client, response));
    } catch (error) {
      if (error instanceof Refusal && !error.isDenial) return 'pending';
      if (!(error instanceof ProviderRefusal)) throw error;
      if (error.code === 'slow_down' || error.status === 429) return 'too fast';
      if (error.code === 'authorization_pending' || error.status >= 500) return 'pending';
      throw error;
    }
  }

  #wanted(): Record<string, string> {
    const { scopes, params, client } = this.#settings;
    return {
      // An OpenID provider ignores this scope unless the user is asked in so many words (OIDC, section 11).
      ...(scopes.includes('offline_access') && { prompt: 'consent' }),
      ...client.params,
      ...params,
      ...(scopes.length > 0 && { scope: scopes.join(' ') }),
    };
  }
}

/** Gives the URL that starts the code flow with PKCE. Nothing in `more` can replace the flow's own parameters. */
export async function authorizationUrlOf(
  endpoint: string,
  { client_id }: oauth.Client,
  { state, verifier, redirectUrl }: CodeRequest,
  more: Readonly<Record<string, string>>,
): Promise<string> {
  const url = new URL(endpoint);
  const parameters = {
    ...more,
    ...{ response_type: 'code', client_id, redirect_uri: redirectUrl, state },
    code_challenge: await oauth.calculatePKCECodeChallenge(verifier),
    code_challenge_method: 'S256',
  };
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  return url.href;
}

/** A provider's URL reaches the user's browser, where `javascript:` would run on the builder's site. */
export function requireHttps(url: string | undefined): string {
  if (url !== undefined && url.length <= 2048 && URL.canParse(url) && new URL(url).protocol === 'https:')
    return new URL(url).href;
  throw new MintFault('the provider names an endpoint that is missing, or is not an https URL');
}

/** Whether the library found a reply or a callback wrong. Its messages quote no value. */
export function isProtocolFault(error: unknown): error is Error {
  return error instanceof oauth.OperationProcessingError || error instanceof oauth.UnsupportedOperationError;
}

function grantedBy(reply: oauth.TokenEndpointResponse): Granted {
  return { reply, claims: oauth.getValidatedIdTokenClaims(reply) };
}

/** Notion gives null for what it lacks, Slack's token types are `user` and `bot`, and Google misspells one field. */
function standardised(reply: unknown, { issuer }: ProviderSettings): object {
  const given = isMapping(reply) ? reply : {};
  const fields = {
    verification_uri: given.verification_url,
    ...given,
    token_type: 'bearer',
    id_token: issuer && given.id_token,
    // The library parses these as text, which throws a TypeError for some objects.
    ...(typeof given.expires_in === 'object' && { expires_in: null }),
    ...(typeof given.interval === 'object' && { interval: null }),
  };
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));
}
