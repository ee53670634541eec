// An agent's default policy: what its file names, and this machine's package registries, read-only.
import { parsePolicy } from '../../../broker/policy/parse.ts';
import { type Registries, registryUses } from '../../../broker/policy-tools/starter.ts';
import { toYaml } from '../../../broker/policy-tools/yaml-text.ts';
import { OutkeyError } from '../../../core/errors.ts';
import type { CreateRequest } from '../../../orchestrator/frontends/rest/schemas.ts';
import type { PolicyText } from '../../../orchestrator/sandbox/policies.ts';
import { route, type Transport } from '../../sdk/transport.ts';
import type { AgentDefinition } from './definition.ts';

export function defaultPolicy({ agent, file, policy }: AgentDefinition, registries: Registries): PolicyText {
  const { use, ...rest } = policy;
  const whole = { version: 1, name: `agent-${agent}`, use: [...use, ...registryUses(registries)], ...rest };
  return { text: `${toYaml(whole)}\n`, file: `the policy of ${file}` };
}

/** A build gets no key, since every later sandbox inherits what it fetched. */
export function buildPolicy({ agent }: AgentDefinition, registries: Registries): PolicyText {
  return { text: toYaml({ version: 1, name: `install-${agent}`, use: registryUses(registries) }), file: 'registries' };
}

/** The daemon would say the same, but only after a template had been built. */
export async function requireSecrets(daemon: Transport, policy: NonNullable<CreateRequest['policy']>): Promise<void> {
  const { secrets } = await daemon.call<{ secrets: { name: string }[] }>('GET', '/v1/secrets');
  const { text, file = 'policy' } =
    typeof policy === 'string' ? await daemon.call<PolicyText>('GET', route`/v1/policies/${policy}`) : policy;
  const needed = parsePolicy(text, file).credentials.map(({ secret }) => secret);
  const missing = needed.find((secret) => secret && !secrets.some(({ name }) => name === secret));
  if (missing === undefined) return;
  const fix = `Store your API key with \`outkey secret set ${missing}\`.`;
  throw new OutkeyError('missing_secret', `The agent needs the secret ${missing}, which is not set.`, fix);
}

/** These point the guest's npm and pip where the policy lets them go. */
export function registryVariables(registries: Registries): Record<string, string> {
  const urlOf = (preset: string): unknown => registryUses(registries).find((use) => use.preset === preset)?.url;
  const all = { npm_config_registry: urlOf('npm'), PIP_INDEX_URL: urlOf('pip'), UV_DEFAULT_INDEX: urlOf('pip') };
  return Object.fromEntries(Object.entries(all).flatMap(([name, url]) => (url ? [[name, String(url)]] : [])));
}
