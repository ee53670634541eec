// Turns zod's findings into one sentence and one remedy. Values are not quoted: one may be a pasted key.
import type { z } from 'zod';
import { likelyMeant } from './nearest.ts';

export interface Problem {
  readonly path: readonly PropertyKey[];
  readonly message: string;
  readonly fix: string;
}

const NOUN_BY_TYPE: Readonly<Record<string, string>> = {
  string: 'text',
  number: 'a number',
  int: 'a whole number',
  array: 'a list',
  object: 'a mapping of keys to values',
  record: 'a mapping of keys to values',
};

/** A misspelt key also makes the right one missing, so it is reported first. */
export function describeIssues(issues: readonly z.core.$ZodIssue[]): Problem {
  const issue = issues.find(({ code }) => code === 'unrecognized_keys') ?? issues[0];
  if (!issue) throw new Error('zod failed without an issue');
  const { path } = issue;
  const subject = path.length === 0 ? 'The file' : `"${spell(path)}"`;
  switch (issue.code) {
    case 'unrecognized_keys': {
      const key = issue.keys[0] ?? '';
      // `mapping` passes the known keys as the message.
      const fix = suggest(key, issue.message.split(' '));
      return { path: [...path, key], message: `The key "${key.slice(0, 64)}" is unknown.`, fix };
    }
    case 'invalid_type': {
      const noun = NOUN_BY_TYPE[issue.expected] ?? issue.expected;
      if (issue.input === undefined || issue.input === null) {
        return { path, message: `${subject} is missing.`, fix: `Give it a value: ${noun}.` };
      }
      const quotable = issue.expected === 'string' && typeof issue.input !== 'object';
      const fix = quotable ? 'Put the value in quotes.' : 'Check the indentation and the space after each ":" and "-".';
      return { path, message: `${subject} must be ${noun}.`, fix };
    }
    case 'invalid_value': {
      const fix = suggest(typeof issue.input === 'object' ? '' : String(issue.input), issue.values.map(String));
      return { path, message: `${subject} has a value that this Outkey does not know.`, fix };
    }
    case 'invalid_key':
      return { ...describeIssues(issue.issues), path };
    case 'custom':
      return { path, message: issue.message, fix: String(issue.params?.fix) };
    default:
      return { path, message: `${subject} is not valid.`, fix: issue.message };
  }
}

/** The remedy for a word that is not among `known`. */
export function suggest(word: string, known: readonly string[]): string {
  const meant = likelyMeant(word, known);
  return meant === undefined ? `Use one of: ${known.slice(0, 20).join(', ')}.` : `Did you mean "${meant}"?`;
}

function spell(path: readonly PropertyKey[]): string {
  return path.filter((step) => typeof step === 'string').join('.');
}
