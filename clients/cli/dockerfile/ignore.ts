// The rules of a .dockerignore.
import { existsSync } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { dirname, join, posix } from 'node:path';
import dockerignore from '@balena/dockerignore';
import { invalidInput } from '../../../core/errors.ts';
import { nameMatcher } from '../../../orchestrator/templates/glob.ts';
import { at } from '../../../orchestrator/templates/plan.ts';
import { readText } from './text-file.ts';

const MAX_BYTES = 128 * 1024;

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
  const rules = dockerignore.default({ ignorecase: false });
  const exceptions: ('**' | ((name: string) => boolean))[][] = [];
  for (const [index, row] of text.split(/\r\n?|\n/).entries()) {
    if (row.startsWith('#')) continue;
    // Docker cleans a rule before it looks for the `!`, so `/!a` is an exception too.
    const cleaned = row.trim().startsWith('!') ? row.trim() : clean(row.trim());
    const parts = clean(cleaned.replace(/^!\s*/, '')).split('/');
    // The library would take these for parts of a regular expression, as Docker no longer does.
    const rule = row.replace(/\\.|[+(){}|]/g, (found) => (found.length === 1 ? `\\${found}` : found));
    const matchers = at(`${file}:${index + 1}`, () => {
      const each = parts.map((part) => (part.includes('**') ? '**' : nameMatcher(part)));
      requireCompiles(rule);
      return each;
    });
    if (cleaned.startsWith('!')) exceptions.push(matchers);
    rules.add(rule);
  }

  function mayKeepInside(folder: string): boolean {
    const names = folder.split('/');
    return exceptions.some((parts) => {
      for (const [index, name] of names.entries()) {
        const part = parts[index];
        if (part === '**') return true;
        if (!part?.(name)) return false;
      }
      return true;
    });
  }
  return { ignores: (path) => rules.ignores(path), mayKeepInside };
}

function clean(path: string): string {
  return posix.resolve('/', path).slice(1);
}

/** The library compiles a rule only when a path first needs it. */
function requireCompiles(rule: string): void {
  try {
    dockerignore.default().add(['**', rule]).ignores('a');
  } catch {
    throw invalidInput('The pattern is malformed.', 'Check its brackets, ranges and backslashes.');
  }
}
