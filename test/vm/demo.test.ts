import { spawn } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { finish } from '../support/home.ts';

const DEMO = join(import.meta.dirname, '../../dist/clients/demo/main.js');

const demoHomes = () => readdirSync('/var/tmp').filter((name) => name.startsWith('outkey-demo-'));

test('`npm start` shows the main job, a taint, a pause and two branches, and leaves nothing', async () => {
  const before = demoHomes();
  const { code, stdout, stderr } = await finish(spawn(process.execPath, [DEMO]));
  expect({ code, stderr }).toEqual({ code: 0, stderr: expect.any(String) });

  const steps = stdout.split(/^# /m);
  const [key] = stdout.match(/sk_live_\w+/);
  expect(steps.filter((step) => step.includes(key))).toEqual([
    expect.stringMatching(/^Store a key/),
    expect.stringMatching(/^The API received one request.*\nGET [^\n]*\n\n$/),
  ]);
  expect(stdout).toContain('no_matching_rule');
  expect(stdout).toMatch(/"posted":true[^]*Salaries[^]*tainted: private/);

  // Before the pause, after it, and in each branch.
  const told = stdout.match(/^process \d+ holds \d+$/gm);
  expect(told).toEqual(Array(4).fill(told[0]));
  expect(new Set(stdout.match(/^[\da-f]{16}$/gm)).size).toBe(2);

  expect(demoHomes()).toEqual(before);
});
