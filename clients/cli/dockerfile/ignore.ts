// The rules of a .dockerignore. The last one that matches a path, or a folder above it, decides.
import { existsSync } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { dirname, join, posix } from 'node:path';
import { invalidInput } from '../../../core/errors.ts';
import { hasReversedRange, nameMatcher } from '../../../orchestrator/templates/glob.ts';
import { at } from '../../../orchestrator/templates/plan.ts';
import { readText } from './text-file.ts';

const MAX_BYTES = 128 * 1024;

/** `**` stands for any number of folders, and every other part for one name. */
type Part = '**' | ((name: string) => boolean);

interface Rule {
  readonly isException: boolean;
  readonly parts: readonly Part[];
}

/** Paths are relative to the context. */
export interface IgnoreRules {
  ignores(path: string): boolean;
  /** Says whether a `!` rule could bring back something in an ignored folder, which otherwise is not even read. */
  mayKeepInside(folder: string): boolean;
}

/** As in Docker, a file beside the Dockerfile wins over the context's. `context` is a real path. */
export async function readIgnoreRules(dockerfile: string, context: string): Promise<IgnoreRules> {
  const [own, shared] = [`${dockerfile}.dockerignore`, join(context, '.dockerignore')];
  const path = [own, shared].find((each) => existsSync(each));
  const folder = path === own ? await realpath(dirname(own)) : context;
  if (path !== undefined && !(await realpath(path)).startsWith(join(folder, '/')))
    throw invalidInput(`${path} is a link that leads out of ${folder}.`, 'Put the file in its place.');
  return parseIgnoreRules(path === undefined ? '' : await readText(path, MAX_BYTES), path ?? shared);
}

function parseIgnoreRules(text: string, file: string): IgnoreRules {
  const rules = text
    .split(/\r\n?|\n/)
    .flatMap((row, index) => (row.startsWith('#') ? [] : at(`${file}:${index + 1}`, () => parseRule(row))));
  return {
    ignores: (path) => rules.findLast((rule) => compare(rule, path) === 'matches')?.isException === false,
    mayKeepInside: (folder) => rules.some((rule) => rule.isException && compare(rule, folder) !== 'misses'),
  };
}

function parseRule(row: string): Rule {
  // Docker drops a leading `/` or `./` before it looks for the `!`.
  const [, mark, pattern = ''] = /^(?:\.?\/)*(!?)\s*(.*)/s.exec(row.trim()) ?? [];
  if (hasReversedRange(pattern))
    throw invalidInput('The pattern is malformed.', 'Write each range from its lowest character, such as [a-z].');
  const names = posix.normalize(pattern).split('/').filter(Boolean);
  // Docker lets these stars cross folders, so reading them as one would send files that it ignores.
  if (/[^/*\\]\*{2,}[^*]/.test(names.join('/')))
    throw invalidInput('The pattern has ** within a name.', 'Give it a part of its own, as in a*/**/b, or use one *.');
  // `a/**` is all that is in a, and `**.md` is `**/*.md`.
  if (names.at(-1) === '**') names.push('*');
  const parts = names.flatMap((name): Part[] => {
    if (name === '**') return [name];
    return name.startsWith('**') ? ['**', nameMatcher(name)] : [nameMatcher(name)];
  });
  return { isException: mark === '!', parts };
}

function compare({ parts }: Rule, path: string): 'matches' | 'may match inside' | 'misses' {
  let places = placesFrom(parts, [0]);
  for (const name of path.split('/')) {
    const next = [...places].flatMap((place) => {
      const part = parts[place];
      if (part === '**') return place;
      return part?.(name) ? place + 1 : [];
    });
    places = placesFrom(parts, next);
    if (places.has(parts.length)) return 'matches';
  }
  return places.size > 0 ? 'may match inside' : 'misses';
}

/** Adds the place after each `**`, which may stand for no folder. */
function placesFrom(parts: readonly Part[], reached: readonly number[]): Set<number> {
  const places = new Set(reached);
  for (const place of places) if (parts[place] === '**') places.add(place + 1);
  return places;
}
