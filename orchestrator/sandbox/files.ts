// Files in a sandbox. Reading or changing a file's content is audited, and no stored secret's value goes in.
import type { Authority } from '../../broker/authority.ts';
import { type Actor, requireSubjectUse } from '../../core/actor.ts';
import type { Agent } from '../runtime/guest/agent.ts';
import { ARCHIVE_ROOT, type Loss } from '../runtime/guest/archive-header.ts';
import { readArchive } from '../runtime/guest/archive.ts';
import { spellBytes } from '../runtime/guest/byte-names.ts';
import { download, mostFileBytes, type GuestPath } from '../runtime/guest/files.ts';
import { packTree, refuseLosses } from '../runtime/guest/pack-tree.ts';
import { screenEntries, screenFor, type SecretScreen } from '../runtime/guest/secret-screen.ts';
import { unpackWhole, writeWhole } from '../runtime/guest/whole-files.ts';
import type { Needs } from './deps.ts';
import type { GuestSessions } from './guest-session.ts';
import { agentOf } from './sandbox.ts';
import { OutkeyError } from '../../core/errors.ts';
import { OPERATORS, requireRole } from '../auth/roles.ts';

const MAX_SCAN_MATCHES = 10_000;
const MAX_LISTED_LOSSES = 1000;
const MAX_PATH_CHARACTERS = 4096;

type Deps = Needs<'audit' | 'registry' | 'templates'> & { authority: Authority };

interface Upload {
  bytes: AsyncIterable<Buffer>;
  signal: AbortSignal;
}

/** What an unpacked archive lacks. Paths are below its root. */
export interface Unpacked {
  /** The files that hold a stored secret. */
  readonly leftOut: string[];
  /** The first of the `lostCount` losses. */
  readonly lost: Loss[];
  readonly lostCount: number;
}

export class SandboxFiles {
  readonly #deps: Deps;
  readonly #sessions: GuestSessions;

  constructor(deps: Deps, sessions: GuestSessions) {
    this.#deps = deps;
    this.#sessions = sessions;
  }

  /** Asks the guest about its files. `question` may be repeated, and must neither change a file nor read its content. */
  async inspect<T>(actor: Actor, id: string, question: (agent: Agent) => Promise<T>): Promise<T> {
    return this.#sessions.repeatable(this.#deps.registry.use(actor, id), question);
  }

  /** Asks as `inspect` does, but gives undefined for a paused sandbox, and does not keep a running one from going idle. */
  async inspectIfRunning<T>(actor: Actor, id: string, question: (agent: Agent) => Promise<T>): Promise<T | undefined> {
    const agent = agentOf(this.#deps.registry.use(actor, id));
    return agent && question(agent);
  }

  /** Follows a stream of the guest's file events. A pause ends it. */
  async *watch<T>(actor: Actor, id: string, open: (agent: Agent) => AsyncIterable<T>): AsyncGenerator<T> {
    yield* this.#sessions.stream(this.#deps.registry.use(actor, id), open);
  }

  /** Gives a file's bytes, or a tree as a tar archive. */
  async *read(
    actor: Actor,
    id: string,
    request: GuestPath & ({ op: 'read' } | { op: 'pack'; listsLosses: boolean }),
    signal: AbortSignal,
  ): AsyncGenerator<Buffer> {
    const sandbox = this.#deps.registry.use(actor, id);
    await this.#deps.audit.record(sandbox, actor, 'files.read', { path: spellBytes(request.path) });
    const maxBytes = await this.maxBytes(actor, id);
    yield* this.#sessions.stream(sandbox, (agent) =>
      request.op === 'pack'
        ? packTree(agent, request, { maxBytes, signal })
        : download(agent, { ...request }, { maxBytes, signal }),
    );
  }

  /** No honest transfer is larger than this. */
  async maxBytes(actor: Actor, id: string): Promise<number> {
    const { registry, templates } = this.#deps;
    return mostFileBytes((await templates.get(registry.use(actor, id).record.template)).resources);
  }

  /** Makes a change at `path` that brings no content, such as a new folder, a move or a removal. */
  async change<T>(actor: Actor, id: string, path: string, work: (agent: Agent) => Promise<T>): Promise<T> {
    const sandbox = this.#deps.registry.use(actor, id);
    await this.#deps.audit.record(sandbox, actor, 'files.write', { path });
    return this.#sessions.once(sandbox, work);
  }

  async write(
    actor: Actor,
    id: string,
    place: Parameters<typeof writeWhole>[1],
    { bytes, signal }: Upload,
  ): Promise<void> {
    // Even the owner's program may write what a model chose, and the model must not be able to try guesses.
    const screen = await this.#screenFor(actor, { id, guessable: false });
    await this.change(actor, id, place.path, (agent) =>
      writeWhole(agent, place, screen.pass(bytes, place.path), signal),
    );
  }

  /** Says where bytes hold a stored secret, for a caller that is about to send them into a guest compressed. */
  async scan(
    actor: Actor,
    bytes: AsyncIterable<Buffer>,
    options: { guessable: boolean; subject?: string | undefined },
  ): Promise<number[]> {
    if (options.subject !== undefined) requireSubjectUse(actor, options.subject);
    const screen = await this.#screenFor(actor, options);
    const offsets = await screen.locate(bytes, MAX_SCAN_MATCHES + 1);
    if (offsets.length <= MAX_SCAN_MATCHES) return offsets;
    const message = `Stored secrets appear more than ${MAX_SCAN_MATCHES} times in these files.`;
    throw new OutkeyError('too_large', message, 'Remove or ignore the files that hold them, such as logs.');
  }

  /** Unpacks a tar archive. With `skipsSecrets` or `listsLosses`, it lists what would otherwise fail it. */
  async unpack(
    actor: Actor,
    id: string,
    place: GuestPath & { name: string },
    { bytes, signal, skipsSecrets, listsLosses }: Upload & { skipsSecrets: boolean; listsLosses: boolean },
  ): Promise<Unpacked> {
    const screen = await this.#screenFor(actor, { id, guessable: true });
    const leftOut: string[] = [];
    const entries = screenEntries(readArchive(bytes), screen, skipsSecrets ? leftOut : undefined);
    const lost: Loss[] = [];
    let lostCount = 0;
    const onLoss = (loss: Loss): void => {
      if (lostCount++ < MAX_LISTED_LOSSES) lost.push({ ...loss, path: loss.path.slice(0, MAX_PATH_CHARACTERS) });
    };
    await this.change(actor, id, spellBytes(place.path), (agent) => unpackWhole(agent, place, entries, signal, onLoss));
    if (!listsLosses) refuseLosses(lost, ARCHIVE_ROOT);
    return { leftOut, lost, lostCount };
  }

  /** This comes before a sandbox is woken, since it fails while a secret cannot be read. */
  #screenFor(
    actor: Actor,
    { id, guessable, subject: named }: { id?: string; guessable: boolean; subject?: string | undefined },
  ): Promise<SecretScreen> {
    requireRole(actor, OPERATORS);
    const subject = id === undefined ? named : (this.#deps.registry.use(actor, id).record.subject ?? undefined);
    return screenFor(
      this.#deps.authority,
      { tenant: actor.tenant, subject },
      guessable && actor.kind === 'owner' ? 'all' : 'unguessable',
    );
  }
}
