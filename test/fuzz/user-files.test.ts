// Files on the user's machine that the command line reads.
import assert from 'node:assert/strict';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll } from 'vitest';
import { parse } from 'yaml';
import { loadAgent } from '../../clients/cli/agent/definition.ts';
import { cleanerOf } from '../../clients/cli/copy/git-credentials.ts';
import { OutkeyError } from '../../core/errors.ts';
import { bytesOf, fuzz, mutated, outcomeOf, reshaped } from './fuzz.ts';

const folder = mkdtempSync(join(tmpdir(), 'outkey-fuzz-'));
afterAll(() => rmSync(folder, { recursive: true }));

const BUILT_IN = join(import.meta.dirname, '../../policies/agents');
const AGENTS = readdirSync(BUILT_IN).map((name) => readFileSync(join(BUILT_IN, name), 'latin1'));

fuzz(
  "an agent's file gives a command to run, or is refused with its name",
  100,
  { text: fc.oneof(mutated(AGENTS, [': ', '- ', '&a ', '*a', '\t']), reshaped(AGENTS.map((text) => parse(text)))) },
  async ({ text }) => {
    const file = join(folder, 'agent.yaml');
    writeFileSync(file, bytesOf(text));
    const { value, error } = await outcomeOf(() => loadAgent(file), OutkeyError);
    assert.ok(error ? error.message.includes(file) : typeof value.run === 'string' && value.run !== '');
  },
);

const TOKEN = 'planted0token';
const LOGINS = [
  `[remote "a"]\n\turl = https://me:${TOKEN}@a.test/r\n`,
  `[url "https://${TOKEN}@a.test/"]\n\tinsteadOf = "a:" # https://${TOKEN}@a.test\n`,
  `[http "https://a.test"]\n\textraHeader = "Authorization: \\\n${TOKEN}"\n`,
];
const OTHERS = ['[core]\n\tbare = false\n', '[a "b\\"c"]\n\td = "e\\n" ; f\n\tg\n'];

fuzz(
  "git's configuration loses its logins whatever surrounds them, or is refused",
  30,
  {
    before: mutated(OTHERS, ['[', ']', '"', '\\', '#', '=']),
    login: fc.constantFrom(...LOGINS),
    after: mutated(OTHERS),
  },
  async ({ before, login, after }) => {
    // The empty line ends any value that a backslash would continue.
    const text = `${before}\n\n${login}${after}`;
    const { value = '' } = await outcomeOf(() => cleanerOf('config')(text), OutkeyError);
    assert.ok(!value.includes(TOKEN));
  },
);
