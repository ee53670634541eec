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
    complete('--tenant', 'data', 'pau'),
    complete('--tenant', '=', 'data', 'audit', 've'),
    complete('--tenant', 'pau'),
  ]).toEqual(['pause', 'verify', '--descendants', '', 'pause', 'verify', '']);
});

const COMPLETED = {
  pau: 'pause',
  '--tenant data pau': '--tenant data pause',
  '--tenant=data audit ve': '--tenant=data audit verify',
  'audit ve': 'audit verify',
  'audit query --all --desc': 'audit query --all --descendants',
  'template build app --root': 'template build app --root-setup',
  'template ls --t': 'template ls --tenant',
  'template ls --root': 'template ls --root',
  'completion fi': 'completion fish',
  'policy check ag': 'policy check agent.yaml',
};
home.write('agent.yaml', '');

test('zsh completes them too, whether the script is sourced or in fpath', async () => {
  home.write('functions/_outkey', (await home.run(['completion', 'zsh'])).stdout);
  // Only an interactive shell completes, so each line is typed into one, with a tab.
  const typist = `zmodload zsh/zpty; zpty z zsh -fi
    zpty -w z "$1"; zpty -w z 'outkey() { print -r -- "$*" >>typed }; : >typed'; shift
    for line; do zpty -w z "outkey $line"$'\\t'; done
    zpty -w z exit; zpty -r z >/dev/null; cat typed`;
  for (const load of ['source functions/_outkey', 'fpath+=$PWD/functions; autoload -U compinit; compinit -uD']) {
    const options = { cwd: home.root, env: { ...home.env, HOME: home.root }, encoding: 'utf8', timeout: 120_000 };
    const { stdout } = spawnSync('zsh', ['-fc', typist, '-', load, ...Object.keys(COMPLETED)], options);
    expect(stdout.trim().split('\n')).toEqual(Object.values(COMPLETED));
  }
});

test('so does fish', async () => {
  home.write('outkey.fish', (await home.run(['completion', 'fish'])).stdout);
  const completed = Object.keys(COMPLETED).map((line) => {
    const args = ['--no-config', '-c', 'source outkey.fish; complete -C $argv[1]', `outkey ${line}`];
    const { stdout, stderr } = spawnSync('fish', args, { cwd: home.root, encoding: 'utf8' });
    const offered = stdout.replace(/\t.*/g, '').trim();
    return line.replace(/\S+$/, (word) => offered || word) + stderr;
  });
  expect(completed).toEqual(Object.values(COMPLETED));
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

test('systemd finds no fault in the unit', async () => {
  const unit = home.write('outkey.service', (await home.run(['systemd'])).stdout);
  const { status, stderr } = spawnSync('systemd-analyze', ['verify', unit], { encoding: 'utf8' });
  expect([status, stderr.split('\n').filter((line) => line.includes('outkey'))]).toEqual([0, []]);
});
