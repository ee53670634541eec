// A folder in which bash runs the manual's examples, with `outkey` on its PATH.
import { spawn } from 'node:child_process';
import { chmodSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll } from 'vitest';
import { CLI, finish } from '../support/home.ts';
import { examples } from './manual.ts';

export const KEY = 'sk_live_of_the_manual_0123456789';
/** These go on until Ctrl-C. */
const ENDLESS = /^outkey (attach|files watch|audit tail -f)\b.*/gm;

export function useDesk(world) {
  const write = (name: string, content: string | object): string => world.home.write(`desk/${name}`, content);
  const pathOf = (name: string): string => join(world.home.root, 'desk', name);

  beforeAll(() => {
    chmodSync(write('bin/outkey', `#!/bin/sh\nexec '${process.execPath}' '${CLI}' "$@"\n`), 0o755);
    symlinkSync(world.home.root, pathOf('.outkey'));
    write('agent.yaml', examples('README.md', 'Use it', 'yaml')[0]);
  });

  function start(script: string, vars = {}) {
    const env = { ...world.home.env, HOME: pathOf(''), PATH: `${pathOf('bin')}:${process.env.PATH}`, KEY, ...vars };
    return spawn('bash', ['--norc', '-euxo', 'pipefail', '-c', script], { cwd: pathOf(''), env });
  }

  /** Runs scripts in one shell, which must end with `code`, and gives what they print. */
  async function run(scripts: string[], { vars = {}, stdin = '', code = 0 } = {}) {
    const result = await finish(start(scripts.join('\n').replace(ENDLESS, ''), vars), stdin);
    if (result.code !== code) throw new Error(`It exited with ${result.code}:\n${result.stderr}\n${result.stdout}`);
    return result;
  }

  return { write, pathOf, start, run };
}
