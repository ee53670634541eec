// The `console` section of config.yaml: where the console listens, and who may sign in to it.
import { z } from 'zod';
import { type Role, ROLES } from './actor.ts';
import { type Endpoint, isLoopback, parseListen } from './endpoint.ts';
import { invalidConfig } from './errors.ts';
import { DEFAULT_TENANT } from './home.ts';
import { NAME, NAME_FIX } from './names.ts';
import { TENANT_NAME, TENANT_NAME_RULE } from './tenant.ts';
import { list, mapping, oneOrMore, parsedBy } from './yaml-schema.ts';

const MAX_URL_LENGTH = 2048;

export interface ConsoleConfig {
  readonly listen: Endpoint;
  /** The origin at which browsers reach it. */
  readonly url: string;
  /** The paths of PEM files. */
  readonly tls?: { cert: string; key: string } | undefined;
  readonly oidc?: OidcConfig | undefined;
}

export interface OidcConfig {
  readonly issuer: string;
  readonly clientId: string;
  /** Names the default tenant's secret that holds the client's secret. */
  readonly secret: string;
  readonly groupsClaim: string;
  /** These are asked for beside `openid`. */
  readonly scopes: readonly string[];
  /** A person gets the first of these that names one of their groups. */
  readonly groups: readonly GroupMapping[];
}

export interface GroupMapping {
  readonly group: string;
  readonly role: Role;
  readonly tenant: string;
  /** The applied policies whose sandboxes an operator reaches. */
  readonly policies: readonly string[];
}

interface Written {
  listen?: Endpoint | undefined;
  url?: string | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  oidc?: OidcConfig | undefined;
}

/** `path` resolves the name of a file. An empty section gives no configuration. */
export function consoleSchema(path: z.ZodType<string>): z.ZodType<ConsoleConfig | undefined> {
  const text = z.string().regex(/^\P{Cc}{1,256}$/u, 'Use 1 to 256 characters, with no control character.');
  const name = z.string().regex(NAME, NAME_FIX);
  const scope = z.string().regex(/^[!#-[\]-~]{1,256}$/, 'Write the scopes as a list, such as [email, groups].');
  const group = mapping({
    group: text,
    role: z.enum(ROLES),
    tenant: z.string().regex(TENANT_NAME, `${TENANT_NAME_RULE}.`).default(DEFAULT_TENANT),
    policies: list(name, 100),
  }).transform(parsedBy(checkGroup));
  const oidc = mapping({
    issuer: z.string().transform(parsedBy(parseIssuer)),
    clientId: text,
    secret: name,
    groupsClaim: text.default('groups'),
    scopes: list(scope, 20).transform((scopes) => (scopes.length > 0 ? scopes : ['email'])),
    groups: oneOrMore(group, 1000, 'Map at least one group to a role.').transform(parsedBy(checkUnique)),
  });
  return mapping({
    listen: z.string().transform(parsedBy(parseListen)).optional(),
    url: z.string().transform(parsedBy(parseOrigin)).optional(),
    cert: path.optional(),
    key: path.optional(),
    oidc: oidc.optional(),
  }).transform(parsedBy(parseConsole));
}

function parseConsole(written: Written): ConsoleConfig | undefined {
  const { listen, cert, key, oidc } = written;
  if (Object.keys(written).length === 0) return undefined;
  if (!listen) throw invalidConfig('The console has no address.', 'Add "listen", such as 127.0.0.1:7400.');
  if (!cert !== !key) throw invalidConfig('The console has only one of "cert" and "key".', 'Give both.');
  const tls = cert && key ? { cert, key } : undefined;
  const url = new URL(written.url ?? `${tls ? 'https' : 'http'}://${listen.host}:${listen.port}`);

  if (!(isLoopback(listen.host) && isLoopback(url.hostname)) && !(tls && oidc)) {
    const fix = 'Give "cert", "key" and "oidc", or keep "listen" and "url" on loopback.';
    throw invalidConfig('Beyond loopback, the console needs both TLS and sign-in by OpenID Connect.', fix);
  }
  if (['0.0.0.0', '[::]'].includes(url.hostname)) {
    const fix = 'Add "url", such as https://outkey.example.com:7400.';
    throw invalidConfig(`No browser can reach the console as ${url.hostname}.`, fix);
  }
  if ((url.protocol === 'https:') !== (tls !== undefined)) {
    const fix = 'Use https:// with "cert" and "key", and http:// without them.';
    throw invalidConfig(`The console would not speak the protocol of ${url.origin}.`, fix);
  }
  return { listen, url: url.origin, tls, oidc };
}

function parseOrigin(text: string): string {
  if (text.length <= MAX_URL_LENGTH && /^https?:\/\/[^/?#@\\]+\/?$/i.test(text) && URL.canParse(text)) return text;
  throw invalidConfig('That is not a URL without a path.', 'Write it like https://outkey.example.com:7400.');
}

function parseIssuer(text: string): string {
  const isUrl = text.length <= MAX_URL_LENGTH && /^https:\/\/[^?#@\s]+$/i.test(text) && URL.canParse(text);
  if (isUrl && !text.includes('/.well-known/')) return text;
  const fix = 'Copy "issuer" from the provider\'s /.well-known/openid-configuration.';
  throw invalidConfig(`An issuer is an https URL of up to ${MAX_URL_LENGTH} characters, with no query.`, fix);
}

function checkGroup(mapped: GroupMapping): GroupMapping {
  if ((mapped.role === 'operator') === mapped.policies.length > 0) return mapped;
  const fix = mapped.role === 'operator' ? 'Add "policies", with the names of applied ones.' : 'Remove "policies".';
  throw invalidConfig('An operator, and only an operator, names its policies.', fix);
}

function checkUnique(groups: GroupMapping[]): GroupMapping[] {
  const repeated = groups.find(({ group }, at) => groups.findIndex((each) => each.group === group) < at);
  if (!repeated) return groups;
  const message = `The group "${repeated.group}" is listed twice, and only its first entry could ever apply.`;
  throw invalidConfig(message, 'Give each role and tenant a group of its own.');
}
