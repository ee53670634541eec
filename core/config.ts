import { X509Certificate } from 'node:crypto';
import { existsSync } from 'node:fs';
import { isIP } from 'node:net';
import { availableParallelism, totalmem } from 'node:os';
import { resolve } from 'node:path';
import ipaddr from 'ipaddr.js';
import { z } from 'zod';
import { type ConsoleConfig, consoleSchema } from './console-config.ts';
import { type Endpoint, isLoopback, parseEndpoint, parseListen } from './endpoint.ts';
import { invalidConfig } from './errors.ts';
import { type FleetConfig, fleetSchema } from './fleet-config.ts';
import type { Home } from './home.ts';
import type { KmsConfig } from './kms/open.ts';
import { kmsSchema } from './kms/schema.ts';
import type { AwsOptions } from './remote/aws.ts';
import { awsFields, vaultFields } from './remote/schema.ts';
import type { VaultOptions } from './remote/vault.ts';
import { type Lifetimes, YEAR_SECONDS } from './tenant.ts';
import { MIB } from './units.ts';
import { readSmallFile, readYamlFile } from './yaml-file.ts';
import { formatVersion, integer, list, mapping, parsedBy, section } from './yaml-schema.ts';
import { YamlSource } from './yaml.ts';

export const SANDBOX_RANGES = {
  cpus: [1, 32],
  memoryMiB: [256, 65_536],
  diskMiB: [256, 65_536],
  maxProcesses: [16, 1_000_000],
} as const;

/** Guests share their template's memory, and few touch all of their own. */
const MEMORY_OVERCOMMIT = 4;

export interface Config {
  readonly upstream: UpstreamConfig;
  readonly kms: KmsConfig;
  /** The former KMS, which still opens what it wrapped, until `outkey key rotate` has moved that. */
  readonly previousKms?: KmsConfig | undefined;
  readonly sources: SourcesConfig;
  readonly broker: { readonly workers: number; readonly limits: BrokerLimits };
  readonly approvals: {
    readonly timeoutSeconds: number;
    readonly webhook?: WebhookConfig | undefined;
  };
  /** The webhook hears of each consent that lapses. */
  readonly consent: { readonly webhook?: WebhookConfig | undefined };
  readonly audit: {
    readonly rotateMiB: number;
    /** Without this, the log is kept permanently. */
    readonly retainDays?: number | undefined;
    /** `secret` names the value of `header`. */
    readonly otlp?: { readonly url: string; readonly header: string; readonly secret?: string | undefined } | undefined;
  };
  readonly api: ListenerConfig;
  /** Where E2B's SDKs are served. */
  readonly e2b: E2bConfig;
  /** Without this, the console listens only once `outkey console` has asked for a link. */
  readonly console?: ConsoleConfig | undefined;
  readonly metrics: { readonly listen?: Endpoint | undefined };
  readonly vmm: 'auto' | 'firecracker' | 'gvisor' | 'qemu';
  /** The defaults of a new sandbox. */
  readonly sandbox: Readonly<Record<keyof typeof SANDBOX_RANGES, number>>;
  /** Without these, no sandbox expires or pauses unless its creator asks. */
  readonly lifetimes: Lifetimes;
  /** How many machines wait, restored, for each template. */
  readonly pool: { readonly size: number };
  /** The most that may run at once. `kept` counts the paused sandboxes too. */
  readonly capacity: { readonly sandboxes: number; readonly memoryMiB: number; readonly kept: number };
  /** Without this, the machine is not part of a fleet. */
  readonly fleet?: FleetConfig | undefined;
}

export interface WebhookConfig {
  readonly url: string;
  /** Names the key that signs its calls. */
  readonly secret: string;
}

/** A TCP port whose callers bring tokens. */
export interface ListenerConfig {
  readonly listen?: Endpoint | undefined;
  /** The paths of PEM files. */
  readonly tls?: { cert: string; key: string } | undefined;
}

export interface E2bConfig extends ListenerConfig {
  /** The SDKs name a sandbox's port PORT-ID.DOMAIN. It may end in a port. */
  readonly domain?: string | undefined;
  /** A port needs no token, unless its sandbox was created with public traffic turned off. */
  readonly publicPorts: boolean;
}

export interface UpstreamConfig {
  /** Where to dial instead, by canonical `name` or `name:port`. */
  readonly hosts: ReadonlyMap<string, Endpoint>;
  /** Extra root certificates, as PEM. */
  readonly ca: readonly string[];
  /** Ranges that may be dialled although they are not global, in CIDR notation. */
  readonly allowAddresses: readonly string[];
  /** The URL of an HTTP proxy through which origins are reached. It may hold a password. */
  readonly proxy?: string | undefined;
  /** Hosts that are dialled directly all the same, each with the names below it. */
  readonly noProxy: readonly string[];
}

/** Where `secret set --from` finds values. */
export interface SourcesConfig {
  readonly vault?: VaultOptions | undefined;
  readonly aws: AwsOptions;
  readonly commands: Readonly<Record<string, SourceCommand>>;
}

/** A program that prints a secret. */
export interface SourceCommand {
  /** The program and its arguments. No shell reads them. */
  readonly run: readonly string[];
  /** The account that runs it, if that is not Outkey's own. */
  readonly user?: string | undefined;
  readonly env: Readonly<Record<string, string>>;
}

/** What each sandbox may use. */
export interface BrokerLimits {
  readonly connections: number;
  readonly handshakesPerSecond: number;
  readonly certificatesPerMinute: number;
  readonly auditKiBPerMinute: number;
}

/** A missing or empty file gives the defaults. */
export function loadConfig(home: Home): Config {
  const text = existsSync(home.config) ? readYamlFile(home.config, 'invalid_config') : '';
  return new YamlSource(text, home.config, 'invalid_config').read(configSchema(home));
}

function configSchema(home: Home): z.ZodType<Config> {
  const path = z.string().transform((relative) => resolve(home.root, relative));
  const certificates = list(path.transform(parsedBy(readCertificates)), 100).transform((files) => files.flat());
  const hosts = z.record(z.string(), z.string().transform(parsedBy(parseEndpoint))).transform(parsedBy(indexHosts));
  const upstream = mapping({
    hosts: section(hosts),
    ca: certificates,
    allowAddresses: list(z.string().transform(parsedBy(parseRange)), 1000),
    proxy: z.string().transform(parsedBy(parseProxy)).optional(),
    noProxy: list(z.string().transform(parsedBy(parseDomain)), 1000),
  });
  const limits = mapping({
    connections: integer(1, 65_536).default(1024),
    handshakesPerSecond: integer(1, 1_000_000).default(500),
    certificatesPerMinute: integer(1, 1_000_000).default(1000),
    auditKiBPerMinute: integer(1, 16_777_216).default(65_536),
  });
  const url = z.url({ protocol: /^https?$/, error: 'Write a URL.' });
  const listen = z.string().transform(parsedBy(parseListen));
  const listenerKeys = { listen: listen.optional(), cert: path.optional(), key: path.optional() };
  const listener = mapping(listenerKeys).transform(parsedBy(parseListener));
  const domain = z
    .string()
    .max(200)
    .regex(/^[a-z\d-]+(\.[a-z\d-]+)*(:\d{1,5})?$/, 'Give a domain in lower case, such as sandboxes.example.com:8443.');
  const e2b = mapping({
    ...listenerKeys,
    domain: domain.optional(),
    publicPorts: z.boolean().default(false),
  }).transform(
    parsedBy(({ domain: name, publicPorts, ...rest }) => ({ ...parseListener(rest), domain: name, publicPorts })),
  );
  const webhook = mapping({ url, secret: z.string() });
  const header = z
    .string()
    .regex(/^[\w-]{1,64}$/, 'Give the name of a header.')
    .default('authorization');
  const audit = mapping({
    rotateMiB: integer(1, 4096).default(64),
    // A chain may have a writer for a day.
    retainDays: integer(2, 36_500).optional(),
    otlp: mapping({ url, header, secret: z.string().optional() }).optional(),
  });
  const workers = integer(1, 64).default(Math.min(4, Math.ceil(availableParallelism() / 2)));
  const sandbox = mapping({
    cpus: integer(...SANDBOX_RANGES.cpus).default(1),
    memoryMiB: integer(...SANDBOX_RANGES.memoryMiB).default(512),
    diskMiB: integer(...SANDBOX_RANGES.diskMiB).default(4096),
    maxProcesses: integer(...SANDBOX_RANGES.maxProcesses).default(1024),
  });
  const seconds = integer(1, YEAR_SECONDS).optional();
  const lifetimes = mapping({
    defaultSeconds: seconds,
    maxSeconds: seconds,
    defaultIdleSeconds: seconds,
    maxIdleSeconds: seconds,
  });
  const capacity = mapping({
    kept: integer(1, 10_000_000).default(100_000),
    sandboxes: integer(1, 100_000).default(1000),
    memoryMiB: integer(256, 1_073_741_824).default(Math.floor((totalmem() * MEMORY_OVERCOMMIT) / MIB)),
  });
  const kms = kmsSchema(home.masterKey, { path, certificates });
  const argument = z.union([z.string().regex(/^[^\0]*$/), z.int().transform(String)], 'Put it in quotes.');
  const command = mapping({
    run: z.array(argument, 'Write the program and its arguments as a list, such as [gh, auth, token].').min(1).max(100),
    user: z
      .string()
      .regex(/^\w[\w.@-]{0,63}$/, 'Give the name of an account on this host.')
      .optional(),
    env: section(z.record(z.string().regex(/^[a-z_]\w*$/i, 'Give the name of a variable.'), argument)),
  });
  const commandName = z
    .string()
    .regex(/^[\w.-]{1,64}$/, 'Use up to 64 letters, digits, dots, hyphens and underscores.');
  const sources = mapping({
    vault: mapping(vaultFields({ path, certificates })).optional(),
    aws: section(mapping(awsFields)),
    commands: section(z.record(commandName, command)),
  });
  return mapping({
    version: formatVersion,
    upstream: section(upstream),
    kms: section(kms),
    previousKms: kms.optional(),
    sources: section(sources),
    broker: section(mapping({ workers, limits: section(limits) })),
    approvals: section(mapping({ timeoutSeconds: integer(1, 600).default(90), webhook: webhook.optional() })),
    consent: section(mapping({ webhook: webhook.optional() })),
    audit: section(audit),
    api: section(listener),
    e2b: section(e2b),
    console: section(consoleSchema(path)),
    metrics: section(mapping({ listen: listen.optional() })),
    vmm: z.enum(['auto', 'firecracker', 'gvisor', 'qemu']).default('auto'),
    sandbox: section(sandbox),
    lifetimes: section(lifetimes),
    pool: section(mapping({ size: integer(0, 100).default(2) })),
    capacity: section(capacity),
    fleet: fleetSchema.optional(),
  });
}

/** The message leaves the text out, since it may hold a password. */
function parseProxy(text: string): string {
  if (/^https?:\/\/[^/?#]+\/?$/i.test(text) && URL.canParse(text)) return text;
  throw invalidConfig(
    'The proxy is not a URL without a path.',
    'Write it like http://user:password@proxy.example.com:3128.',
  );
}

function parseListener({ listen, cert, key }: { listen?: Endpoint; cert?: string; key?: string }): ListenerConfig {
  if (cert && key) return { listen, tls: { cert, key } };
  if (!cert && !key && (!listen || isLoopback(listen.host))) return { listen };
  throw invalidConfig(
    'Tokens would cross the network in the clear.',
    'Give both "cert" and "key", or listen on loopback.',
  );
}

function parseDomain(text: string): string {
  const { host, port } = parseEndpoint(text.replace(/^\*?\./, ''));
  if (port === undefined) return host;
  throw invalidConfig(`"${text}" has a port.`, 'Give the host or domain alone.');
}

function indexHosts(hosts: Record<string, Endpoint>): Map<string, Endpoint> {
  const index = new Map<string, Endpoint>();
  for (const [name, endpoint] of Object.entries(hosts)) {
    const { host, port } = parseEndpoint(name);
    const key = port === undefined ? host : `${host}:${port}`;
    if (index.has(key)) throw invalidConfig(`The host ${key} is listed twice.`, 'Remove one spelling.');
    index.set(key, endpoint);
  }
  return index;
}

function parseRange(text: string): string {
  const family = isIP(text.split('/', 1).join());
  const range = text.includes('/') ? text : `${text}/${family === 4 ? 32 : 128}`;
  if (family !== 0 && ipaddr.isValidCIDR(range)) return range;
  throw invalidConfig(`"${text}" is not an address or a range.`, 'Write it like 10.1.2.3 or 10.0.0.0/8.');
}

const PEM_CERTIFICATE = /-+BEGIN CERTIFICATE-+[^-]+-+END CERTIFICATE-+/g;

function readCertificates(path: string): string[] {
  const bytes = readSmallFile(path, 'invalid_config');
  // DER starts with a long sequence, as no text does.
  const isDer = bytes[0] === 0x30 && bytes[1] === 0x82;
  const blocks = isDer ? [bytes] : (readYamlFile(path, 'invalid_config').match(PEM_CERTIFICATE) ?? ['']);
  try {
    return blocks.map((block) => new X509Certificate(block).toString());
  } catch {
    throw invalidConfig(`${path} does not hold PEM certificates.`, 'Convert it with `openssl x509 -outform PEM`.');
  }
}
