// The policy that `outkey init` writes.
import { NAME } from '../../core/names.ts';
import { toYamlLine } from './yaml-text.ts';

/** Each is what one package manager is set to use. */
export interface Registries {
  readonly npm: readonly string[];
  readonly pip: readonly string[];
  /** pip downloads from these, beside its index. */
  readonly pipFiles: readonly string[];
  readonly apt: readonly string[];
}

export interface RegistryUse {
  readonly preset: 'npm' | 'pip' | 'apt';
  readonly url: string | readonly string[];
  readonly files?: readonly string[];
}

/** Gives a policy's `use` for each package manager whose registry is known. */
export function registryUses(registries: Registries): RegistryUse[] {
  const [[npm], [pip], files, apt] = [
    plainUrls(registries.npm),
    plainUrls(registries.pip),
    plainUrls(registries.pipFiles),
    plainUrls(registries.apt),
  ];
  const uses: RegistryUse[] = [];
  if (npm) uses.push({ preset: 'npm', url: npm });
  if (pip) uses.push({ preset: 'pip', url: pip, ...(files.length > 0 && { files }) });
  if (apt.length > 0) uses.push({ preset: 'apt', url: apt });
  return uses;
}

export function starterPolicy(name: string, registries: Registries): string {
  const known = registryUses(registries);
  const uses = (['npm', 'pip', 'apt'] as const).map((preset) => {
    const use = known.find((each) => each.preset === preset);
    if (!use) return `  # - { preset: ${preset}, url: "https://${preset}.example.com" }`;
    const lines = Object.entries(use).map(([key, value]) => `${key}: ${toYamlLine(value)}`);
    return `  - ${lines.join('\n    ')}`;
  });
  return `# What a sandbox may reach. All else is denied. After a change, run \`outkey policy test\` on this file.
version: 1
name: ${toYamlLine(NAME.test(name) ? name : 'agent')}

# Installing packages, from where this machine gets its own.
use:
${uses.join('\n')}

# Store a key with: outkey secret set example-key --host api.example.com
credentials:
  example:
    secret: example-key
    env: EXAMPLE_API_KEY # The guest finds a placeholder here, never the key.
    inject: bearer

# Order never matters: deny beats ask, and ask beats allow.
rules:
  - allow: GET,HEAD https://api.example.com/v1/**
    credential: example
  - ask: POST https://api.example.com/v1/orders
    credential: example
  - deny: https://api.example.com/v1/keys/**
    reason: Keys are managed by people.

tests:
  - allow: GET https://api.example.com/v1/orders/1
    credential: example
  - ask: POST https://api.example.com/v1/orders
  - deny: DELETE https://api.example.com/v1/orders/1
  - deny: GET https://api.example.com/v1/keys
`;
}

function plainUrls(texts: readonly string[]): string[] {
  return [...new Set(texts.flatMap((url) => plainUrl(url) ?? []))];
}

/** Without user, password or query. An "@" that is left could end a password with a slash in it, so such a URL is dropped. */
function plainUrl(text: string): string | undefined {
  if (!/^https?:\/\//i.test(text) || /^[^/]*\/\/[^/?#]*[/?#].*@/.test(text) || !URL.canParse(text)) return undefined;
  const { origin, pathname } = new URL(text);
  const url = origin + pathname.replace(/\/+$/, '');
  return url.includes('*') ? undefined : url;
}
