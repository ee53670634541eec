import { spawnSync } from 'node:child_process';
import { afterAll, expect, test } from 'vitest';
import { EXAMPLES } from '../../clients/cli/examples.ts';
import { createTestHome } from '../support/home.ts';

const home = createTestHome();
afterAll(home.remove);

test('bash completes commands, subcommands and flags', async () => {
  const { stdout: script } = await home.run(['completion', 'bash']);
  const complete = (...words) => {
    const ask = 'COMP_WORDS=(outkey "$@") COMP_CWORD=$#; _outkey; echo "${COMPREPLY[*]}"';
    return spawnSync('bash', ['-c', script + ask, '-', ...words], { encoding: 'utf8' }).stdout.trim();
  };
  expect([
    complete('pau'),
    complete('audit', 've'),
    complete('audit', 'query', '--all', '--desc'),
    complete('run', 'x'),
  ]).toEqual(['pause', 'verify', '--descendants', '']);
});

test("--help shows examples, and each example's flags exist", async () => {
  const { stdout: script } = await home.run(['completion', 'bash']);
  const unknown = Object.entries(EXAMPLES)
    .filter(([path]) => path !== '')
    .flatMap(([path, lines]) => {
      const known = new RegExp(`^ +'${path}'.*`, 'm').exec(script)?.[0].split(/[ ']/);
      return known
        ? (
            lines
              .map((line) => line.split(/ -- |&&/)[0])
              .join(' ')
              .match(/--[\w-]+/g) ?? []
          ).filter((flag) => !known.includes(flag))
        : path;
    });
  expect(unknown).toEqual([]);
  expect((await home.run(['grant', '--help'])).stdout).toContain('Examples:\n  outkey grant');
});

test('the systemd unit serves this home, and leaves sandboxes running', async () => {
  expect((await home.run(['systemd'])).stdout).toMatch(
    new RegExp(`cli/main.js" serve\n.*"OUTKEY_HOME=${home.root}".*KillMode=process`, 's'),
  );
});
