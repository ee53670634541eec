// The ways in which a policy can say that a secret buys a token. The code that mints one is in ../mint/.

export const GOOGLE_TOKEN_URL = 'https://oauth2.googleapis.com/token';
/** Older Node libraries ask here, whatever the key file says. */
const FORMER_TOKEN_URL = 'https://www.googleapis.com/oauth2/v4/token';

export type Mint = OAuth2Mint | McpMint | GithubAppMint | GoogleMint | AwsRoleMint | RegistryMint;

/** RFC 6749: client credentials (section 4.4), or a refresh token (section 6). The secret is the client's. */
export interface OAuth2Mint {
  readonly kind: 'oauth2';
  readonly tokenUrl: string;
  readonly clientId: string;
  /** How the client authenticates. A public client (`none`) has its refresh token as the credential's secret. */
  readonly clientAuth: 'basic' | 'body' | 'none';
  /** The name of the secret that holds the refresh token. */
  readonly refreshToken: string | undefined;
  readonly scopes: readonly string[];
  /** Further fields, such as `audience`. */
  readonly params: Readonly<Record<string, string>>;
  /** The token endpoint takes JSON, where the standard has a form. */
  readonly json?: boolean | undefined;
}

/** A remote MCP server's token. The secret is the refresh token, and the endpoints are discovered at consent. */
export interface McpMint {
  readonly kind: 'mcp';
  readonly url: string;
  /** Without this, a client is registered for each consent. */
  readonly clientId: string | undefined;
  /** Without these, the server's own list is asked for. */
  readonly scopes: readonly string[];
}

/** How a user is asked for an OAuth client's refresh token. */
export interface ConsentSettings {
  /** The authorization endpoint. */
  readonly url: string;
  readonly deviceUrl?: string | undefined;
  /** With this, the callback's `iss` and an ID token are checked, and the ID token names the account. */
  readonly issuer?: string | undefined;
  /** Without these, the mint's scopes are asked for. */
  readonly scopes: readonly string[];
  /** Further parameters of the user's URL, such as `access_type`. */
  readonly params: Readonly<Record<string, string>>;
  readonly account?: AccountSettings | undefined;
}

/** Where a provider says whose a token is. Dots in a field's name lead into a mapping. */
export interface AccountSettings {
  /** This is fetched with the token. Without it, the fields are those of the token endpoint's reply. */
  readonly url?: string | undefined;
  /** The fields that together tell one account from another. */
  readonly id: readonly string[];
  readonly name?: string | undefined;
}

/** An installation token. The secret is the app's private key. */
export interface GithubAppMint {
  readonly kind: 'githubApp';
  readonly apiUrl: string;
  readonly appId: string;
  readonly installationId: string;
  /** Each is written as `owner/name`. `owner/*` is all that the installation has. */
  readonly repos: readonly string[];
  /** If none are given, the token has all of the installation's permissions. */
  readonly permissions: Readonly<Record<string, string>>;
  /** A variable for an SDK that wants the app's key. */
  readonly keyEnv: string | undefined;
}

/** A service account's access token. The secret is its JSON key file. */
export interface GoogleMint {
  readonly kind: 'google';
  readonly tokenUrl: string;
  readonly scopes: readonly string[];
  /** The user to act as, under domain-wide delegation. */
  readonly subject: string | undefined;
  /** What the guest's key file gives as its project. */
  readonly project: string | undefined;
}

/** Temporary keys from STS AssumeRole. The secret holds the keys that may assume the role. */
export interface AwsRoleMint {
  readonly kind: 'awsRole';
  readonly arn: string;
  readonly externalId: string | undefined;
  readonly stsUrl: string;
}

/** A container registry's token for pulls. The secret is the user's password. */
export interface RegistryMint {
  readonly kind: 'registry';
  /** The `realm` and `service` that the registry names in its `WWW-Authenticate`. */
  readonly tokenUrl: string;
  readonly service: string;
  readonly user: string;
  readonly repos: readonly string[];
}

/** The URL to which the long-lived secret is sent. An MCP server's is not known before consent. */
export function issuerUrlOf(mint: Mint): string | undefined {
  switch (mint.kind) {
    case 'mcp':
      return undefined;
    case 'oauth2':
    case 'google':
    case 'registry':
      return mint.tokenUrl;
    case 'githubApp':
      return `${mint.apiUrl.replace(/\/$/, '')}/app/installations/${mint.installationId}/access_tokens`;
    case 'awsRole':
      return mint.stsUrl;
  }
}

/** The URLs at which a guest's SDK may ask for a token. The broker answers those itself, with a placeholder. */
export function answeredUrlsOf(mint: Mint): string[] {
  const url = issuerUrlOf(mint);
  if (url === undefined || mint.kind === 'awsRole' || mint.kind === 'registry') return [];
  return mint.kind === 'google' ? [url, GOOGLE_TOKEN_URL, FORMER_TOKEN_URL] : [url];
}

/** Names whom a user's token is for: an MCP server, or the host of a token endpoint. */
export function providerOf(mint: Mint): string {
  return mint.kind === 'mcp' ? mint.url : new URL(issuerUrlOf(mint) ?? '').host;
}
