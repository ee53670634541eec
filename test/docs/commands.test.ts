// Each command line in the manual and in --help, put to the real parser. No command is run.
import type { Command } from 'commander';
import { expect, test } from 'vitest';
import { EXAMPLES } from '../../clients/cli/examples.ts';
import { createProgram } from '../../clients/cli/program.ts';
import { BLOCKS, codeSpans, PAGES } from './manual.ts';

/** A line's end, a comment, an operator, or a word with its quotes. */
const TOKEN = /\n|#.*|\$\(|[|;&<>)]|(?:'[^']*'|"[^"]*"|\$(?!\()|[^\s|;&<>)$'"])+/g;

/** The arguments of each call of `outkey`. Brackets around an optional part are dropped. */
function callsIn(script: string): string[][] {
  const commands: string[][] = [[]];
  for (const [token] of script.replaceAll('\\\n', ' ').matchAll(TOKEN)) {
    if (/^(#|\$\(|[\n|;&<>)])/.test(token)) commands.push([]);
    else
      commands.at(-1)?.push(
        token
          .replace('$id', 'sb-0123456789abcdef')
          .replace(/^\[|\]…?$/g, '')
          .replace(/'([^']*)'|"([^"]*)"/g, '$1$2'),
      );
  }
  return commands.filter((words) => words.includes('outkey')).flatMap(argumentsOf);
}

/** It may follow a prompt, sudo or a container's name, but is not called where it is some program's argument. */
function argumentsOf(words: string[]): string[][] {
  const at = words.findLastIndex((word) => word === 'outkey');
  return /^(\$|sudo|docker compose exec \S+|)$/.test(words.slice(0, at).join(' ')) ? [words.slice(at + 1)] : [];
}

const familyOf = (command: Command): Command[] => [command, ...command.commands.flatMap(familyOf)];

function complaintAbout(args: string[]): string | undefined {
  // An earlier line's --tenant has set this.
  delete process.env.OUTKEY_TENANT;
  const accepted = new Error('accepted');
  const program = createProgram().hook('preAction', () => {
    throw accepted;
  });
  for (const command of familyOf(program)) command.exitOverride().configureOutput({ writeOut() {}, writeErr() {} });
  try {
    program.parse(args, { from: 'user' });
  } catch (error) {
    if (error !== accepted && error.exitCode !== 0) return `outkey ${args.join(' ')}: ${error.message}`;
  }
  return undefined;
}

/** Prose names a command without all its arguments, so only its name and flags can be checked. */
function unknownWords(args: string[]): string[] {
  let command = createProgram();
  const unknown: string[] = [];
  for (const word of args.includes('--') ? args.slice(0, args.indexOf('--')) : args) {
    const child = command.commands.find((each) => [each.name(), ...each.aliases()].includes(word));
    const isFlag = word === '--help' || command.options.some(({ long, short }) => word === long || word === short);
    if (child) command = child;
    else if (word.startsWith('-') ? !isFlag : command.commands.length > 0 && /^[a-z]+$/.test(word)) unknown.push(word);
  }
  return unknown;
}

const SCRIPTS = [
  ...BLOCKS.filter(({ language }) => language === 'sh' || language === ''),
  ...Object.entries(EXAMPLES).map(([path, lines]) => ({ place: `${path} --help`, text: lines.join('\n') })),
].filter(({ text }) => callsIn(text).length > 0);

test.each(SCRIPTS)('the parser accepts $place', ({ text }) => {
  expect(callsIn(text).flatMap((args) => complaintAbout(args) ?? [])).toEqual([]);
});

test.each(PAGES)('the prose of $path names commands and flags that exist', (page) => {
  const calls = codeSpans(page).flatMap(callsIn);
  expect(calls.filter((args) => unknownWords(args).length > 0)).toEqual([]);
});

test('a wrong command, flag, value or number of arguments would be found', () => {
  const script = `id=$(outkey create --polcy a.yaml) # outkey ls
    echo "a | b" | outkey secret put x; outkey rollback $id >out && sudo outkey branch $id \\
      -n many`;
  expect(callsIn(script).map(complaintAbout)).toEqual(
    ['unknown option', 'unknown command', 'missing required', 'is invalid'].map((text) =>
      expect.stringContaining(text),
    ),
  );
  expect(callsIn('outkey policy lint --quiet').flatMap(unknownWords)).toEqual(['lint', '--quiet']);
});
