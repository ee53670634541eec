// Changes to what one sandbox may reach. The broker's next refresh puts them in force.
import { type Grant, parseLayer } from '../../broker/policy/layers.ts';
import { OutkeyError } from '../../core/errors.ts';
import type { Sandbox } from './sandbox.ts';
import type { Sandboxes } from './sandboxes.ts';
import type { Actor } from './actor.ts';
import type { PolicyText } from './settings.ts';
import { noSuchSandbox } from './states.ts';

const MAX_NARROWINGS = 16;

/** The stored form of a sandbox's narrowings, with one more. None can be taken back. */
export function withNarrowing(stored: string, source: PolicyText | undefined): string {
  if (!source) return stored;
  parseLayer('narrowing', source.text, source.file);
  const texts = [...(JSON.parse(stored) as string[]), source.text];
  if (texts.length <= MAX_NARROWINGS) return JSON.stringify(texts);
  throw new OutkeyError(
    'too_large',
    `A sandbox can be narrowed ${MAX_NARROWINGS} times.`,
    'Put the rules in one file.',
  );
}

export async function narrow(sandbox: Sandbox, source: PolicyText): Promise<void> {
  // In its turn, since two at once would each miss the other.
  await sandbox.serially(() => sandbox.amend({ narrowing: withNarrowing(sandbox.record.narrowing, source) }));
  await sandbox.reloadPolicy();
}

export async function grant(
  sandbox: Sandbox,
  actor: Actor,
  { rule, seconds, reason }: Pick<Grant, 'rule' | 'reason'> & { seconds: number },
): Promise<Grant> {
  const { authority } = sandbox.services;
  const expiresAt = new Date(Date.now() + 1000 * seconds).toISOString();
  const wanted = { sandbox: sandbox.id, rule, reason, actor: actor.name, expiresAt };
  return authority.overlays.grant(actor.tenant, await sandbox.policy(), wanted);
}

/** `id` may be gone, and live on in its branches. Gives the ids of all that are cut off. */
export async function revoke(sandboxes: Sandboxes, actor: Actor, id: string, reason: string): Promise<string[]> {
  const { authority } = sandboxes.services;
  const family = async (): Promise<string[]> =>
    (await sandboxes.listAnywhere(actor, { family: id })).map((each) => each.id);
  if ((await family()).length === 0) throw noSuchSandbox(id);
  await authority.overlays.revoke(actor.tenant, id, reason);
  return family();
}
