// Some SDKs find a key file by a path in a variable. These files hold placeholders for them.
import { hash } from 'node:crypto';
import type { Agent } from './agent.ts';
import { writeAsRoot } from './system-files.ts';

const written = new WeakMap<Agent, Map<string, Promise<void>>>();

/** Writes the files that this guest does not have yet, and gives each file's path by its variable. */
export async function placeKeyFiles(
  agent: Agent,
  files: Readonly<Record<string, string>>,
): Promise<Record<string, string>> {
  const known = written.get(agent) ?? new Map<string, Promise<void>>();
  written.set(agent, known);
  const paths: Record<string, string> = {};
  for (const [variable, text] of Object.entries(files)) {
    const path = `/run/outkey-keys/${hash('sha256', text).slice(0, 16)}.json`;
    const writing = known.get(path) ?? writeAsRoot(agent, path, Buffer.from(text));
    known.set(path, writing);
    writing.catch(() => known.delete(path));
    await writing;
    paths[variable] = path;
  }
  return paths;
}
