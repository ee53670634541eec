// An agent without `exact-trees` drops parts of a tree without a word. The guest's own programs set what it cannot on
// the way in, and supply what it drops on the way out.
import { OutkeyError } from '../../../core/errors.ts';
import { newId } from '../../../core/ids.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { MIB } from '../../../core/units.ts';
import type { Agent } from './agent.ts';
import { type Loss, parseTime } from './archive-header.ts';
import { fromBytes, spellBytes } from './byte-names.ts';
import type { GuestPath } from './files.ts';

const DEADLINE_MS = scaledTimeout(300_000);
const MAX_OUTPUT_BYTES = 32 * MIB;
/** Linux takes at most 128 KiB in one argument. */
const MAX_SCRIPT_BYTES = 64 * 1024;
const FOUND = /^(!)?(\w) (\d+) (\d+) (\S+) (\S+) (.*)$/s;
const SPECIAL: Readonly<Record<string, string>> = { p: 'pipe', s: 'socket', b: 'device', c: 'device' };

export const OLDER_AGENT = "this sandbox's agent is from an older release";

/** A command that completes an entry, and what is lost if it fails. */
export interface Repair {
  readonly command: readonly string[];
  readonly loss: Loss;
}

/** Runs the repairs in order, and gives the losses of those that failed. */
export async function repair(
  agent: Agent,
  user: string,
  repairs: readonly Repair[],
  signal: AbortSignal,
): Promise<Loss[]> {
  const quoted = (word: string): string => `'${word.replaceAll("'", `'\\''`)}'`;
  const done = new Set<string>();
  let script = '';
  for (const [index, { command }] of repairs.entries()) {
    script += `${command.map(quoted).join(' ')} && echo ${index}\n`;
    if (Buffer.byteLength(script) < MAX_SCRIPT_BYTES && index < repairs.length - 1) continue;
    for (const line of (await run(agent, user, ['sh', '-c', script], signal)).output.split('\n')) done.add(line);
    script = '';
  }
  return repairs.filter((_, index) => !done.has(String(index))).map(({ loss }) => loss);
}

/** What the agent's archive does not say about an entry. */
export interface Details {
  readonly specialBits: number;
  readonly time: ReturnType<typeof parseTime>;
  /** Identifies a file that has several hard links. */
  readonly inode: string | undefined;
}

/** Details are by path below the root. This throws for an unreadable file, at which the agent would stop. */
export async function surveyTree(
  agent: Agent,
  { path, user }: GuestPath,
  signal: AbortSignal,
): Promise<{ details: Map<string, Details>; losses: Loss[] }> {
  const start = path.startsWith('/') ? path : `./${path}`;
  const markUnreadable = ['(', '-type', 'f,d', '!', '-readable', '-printf', '!', ')'];
  const command = ['find', '-H', start, ...markUnreadable, ',', '-printf', '%y %m %n %D:%i %T@ %P\\0'];
  const { output, exitCode } = await run(agent, user, command, signal);
  const [details, losses] = [new Map<string, Details>(), [] as Loss[]];
  for (const line of output.split('\0').slice(0, -1)) {
    const [, unreadable, kind = '', mode = '', links, inode, time, inner = ''] = FOUND.exec(line) ?? [];
    if (unreadable) {
      const message = `In the guest: ${spellBytes(inner || path)}: permission denied. Nothing was copied, since ${OLDER_AGENT}.`;
      throw new OutkeyError('permission_denied', message, 'Make it readable, or copy as the user root.');
    }
    if (SPECIAL[kind]) losses.push({ path: inner, reason: `it is a ${SPECIAL[kind]}` });
    const isShared = kind === 'f' && links !== '1';
    details.set(inner, {
      specialBits: Number.parseInt(mode, 8) & 0o7000,
      time: parseTime(time),
      inode: isShared ? inode : undefined,
    });
  }
  const reason = `it may lack pipes, hard links or exact times, since ${OLDER_AGENT} and \`find\` failed there`;
  return { details, losses: exitCode === 0 ? losses : [...losses, { path: '', reason }] };
}

async function run(
  agent: Agent,
  user: string,
  command: readonly string[],
  signal: AbortSignal,
): Promise<{ output: string; exitCode: number | undefined }> {
  const id = newId('p');
  await agent.start({ id, command, user, env: {}, unlisted: true });
  const chunks: Buffer[] = [];
  let exitCode: number | undefined;
  for await (const event of agent.output(id, 0, AbortSignal.any([signal, AbortSignal.timeout(DEADLINE_MS)]))) {
    if (event.type === 'exit') exitCode = event.exitCode;
    else if (event.type === 'gap' || event.offset > MAX_OUTPUT_BYTES) break;
    else if (event.type === 'stdout') chunks.push(event.data);
  }
  return { output: fromBytes(Buffer.concat(chunks)), exitCode };
}
