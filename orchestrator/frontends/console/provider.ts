// The console's dealings with its OpenID provider: discovery, the code flow with PKCE, and the ID token's checks.
import * as oauth from 'oauth4webapi';
import { through } from '../../../broker/consent/oauth-fetch.ts';
import { authorizationUrlOf, isProtocolFault, requireHttps } from '../../../broker/consent/provider.ts';
import { knownErrorIn } from '../../../broker/mint/issuer-errors.ts';
import { MintFault } from '../../../broker/mint/minter.ts';
import { Refusal } from '../../../broker/net/refusal.ts';
import type { Outbound, Send } from '../../../broker/outbound.ts';
import type { OidcConfig } from '../../../core/console-config.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { Secret } from '../../../core/secret.ts';
import type { Claims } from '../../auth/people.ts';

/** Anyone can start a sign-in, so even a failed discovery is kept for a moment. */
const DISCOVERY_MS = { found: 5 * 60_000, failed: 2000 };

/** The one-time values of one sign-in. */
export interface Flow {
  readonly state: string;
  readonly nonce: string;
  readonly verifier: string;
}

export interface Identity {
  readonly claims: Claims;
  readonly refreshToken: Secret | undefined;
}

export class OpenIdProvider {
  readonly #config: OidcConfig;
  readonly #client: oauth.Client;
  readonly #redirectUrl: string;
  readonly #outbound: Outbound;
  #discovery: { server: Promise<oauth.AuthorizationServer>; untilMs: number } | undefined;

  constructor(config: OidcConfig, redirectUrl: string, outbound: Outbound) {
    this.#config = config;
    this.#client = { client_id: config.clientId };
    this.#redirectUrl = redirectUrl;
    this.#outbound = outbound;
  }

  authorizationUrl({ state, nonce, verifier }: Flow): Promise<string> {
    return explained(async () => {
      const endpoint = requireHttps((await this.#server()).authorization_endpoint);
      const request = { state, verifier, redirectUrl: this.#redirectUrl };
      const scope = [...new Set(['openid', ...this.#config.scopes])].join(' ');
      return authorizationUrlOf(endpoint, this.#client, request, { nonce, scope });
    });
  }

  /** Trades the callback's code for what the provider says of the person. */
  identify({ state, nonce, verifier }: Flow, callback: URLSearchParams): Promise<Identity> {
    return explained(async () => {
      const [server, client] = [await this.#server(), this.#client];
      const checked = oauth.validateAuthResponse(server, client, callback, state);
      const { proof, send } = await this.#clientProof(server);
      const response = await oauth.authorizationCodeGrantRequest(
        ...([server, client, proof, checked, this.#redirectUrl, verifier] as const),
        through(send),
      );
      const tokens = await oauth.processAuthorizationCodeResponse(server, client, response, { expectedNonce: nonce });
      const { sub } = oauth.getValidatedIdTokenClaims(tokens) as oauth.IDToken;
      return this.#identityOf(sub, server, response, tokens);
    });
  }

  /** Asks what the provider says of the same person now. */
  refresh(sub: string, refreshToken: Secret): Promise<Identity> {
    return explained(async () => {
      const [server, client] = [await this.#server(), this.#client];
      const { proof, send } = await this.#clientProof(server);
      const response = await oauth.refreshTokenGrantRequest(
        server,
        client,
        proof,
        refreshToken.reveal(),
        through(send),
      );
      return this.#identityOf(sub, server, response, await oauth.processRefreshTokenResponse(server, client, response));
    });
  }

  async #clientProof(server: oauth.AuthorizationServer): Promise<{ proof: oauth.ClientAuth; send: Send }> {
    const { secret, send } = await this.#outbound.withHostSecret(this.#config.secret, 'console sign-in');
    // Some providers do not undo the escaping that RFC 6749 demands within Basic, so the body is preferred.
    const takesBody = server.token_endpoint_auth_methods_supported?.includes('client_secret_post');
    return { send, proof: (takesBody ? oauth.ClientSecretPost : oauth.ClientSecretBasic)(secret.reveal()) };
  }

  async #identityOf(
    sub: string,
    server: oauth.AuthorizationServer,
    response: Response,
    tokens: oauth.TokenEndpointResponse,
  ): Promise<Identity> {
    const refreshToken = tokens.refresh_token === undefined ? undefined : new Secret(tokens.refresh_token);
    const open = through(this.#outbound.send);
    // A refresh need not bring an ID token (OIDC, section 12.2).
    if (tokens.id_token) await oauth.validateApplicationLevelSignature(server, response, open);
    const claims: Claims = oauth.getValidatedIdTokenClaims(tokens) ?? { sub };
    if (claims.sub !== sub) throw new MintFault('the ID token is for another account');
    if (Object.hasOwn(claims, this.#config.groupsClaim) || !server.userinfo_endpoint) return { claims, refreshToken };

    // A provider may keep all but `sub` out of an ID token (OIDC, section 5.4).
    const reply = await oauth.userInfoRequest(server, this.#client, tokens.access_token, open);
    const info = await oauth.processUserInfoResponse(server, this.#client, sub, reply);
    // An address and the word that it is verified must come from one place.
    const { email, email_verified } = claims.email && claims.email_verified === true ? claims : info;
    return { claims: { ...info, email, email_verified }, refreshToken };
  }

  #server(): Promise<oauth.AuthorizationServer> {
    if (this.#discovery && this.#discovery.untilMs > Date.now()) return this.#discovery.server;
    const issuer = new URL(this.#config.issuer);
    const server = oauth
      .discoveryRequest(issuer, through(this.#outbound.send))
      .then((response) => oauth.processDiscoveryResponse(issuer, response));
    const discovery = { server, untilMs: Date.now() + DISCOVERY_MS.found };
    server.catch(() => (discovery.untilMs = Date.now() + DISCOVERY_MS.failed));
    this.#discovery = discovery;
    return server;
  }
}

/** Words a failure without quoting the provider, whose reply could hold the client's secret. */
async function explained<Result>(work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof oauth.AuthorizationResponseError) {
      const message = `The provider did not sign you in (${knownErrorIn(error.error)}).`;
      throw new OutkeyError('permission_denied', message, 'Try again, or ask whoever runs the provider.');
    }
    if (!(error instanceof MintFault || error instanceof Refusal || isProtocolFault(error))) throw error;
    const fix = 'Try again. If that fails too, have `console.oidc` and `upstream` in config.yaml checked.';
    throw new OutkeyError('unavailable', `Signing in failed: ${error.message.replace(/\.$/, '')}.`, fix);
  }
}
