import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { E2bWorld } from '../support/e2b.ts';
import { installPython, pythonPrefix } from '../support/python.ts';

const PREFIX = pythonPrefix('e2b');
const world = new E2bWorld();
beforeAll(async () => {
  installPython(PREFIX, ['e2b==2.68.0']);
  await world.open();
});
afterAll(() => world.close());

test("E2B's Python SDK, set up by its variables alone", async () => {
  const { apiKey, apiUrl, sandboxUrl } = world.options;
  const env = { E2B_API_KEY: apiKey, E2B_API_URL: apiUrl, E2B_SANDBOX_URL: sandboxUrl };
  const program = join(import.meta.dirname, 'programs/e2b_sdk.py');
  const { stdout } = await promisify(execFile)(join(PREFIX, 'bin/python'), [program], { env });
  expect(JSON.parse(stdout)).toEqual({
    ...{ call: 'ok', stdin: 'typed', file: 'kept', listed: ['note'], watched: 'note' },
    ...{ paused: 'paused', forked: 'kept', measured: true, async: 'kept', killed: true },
  });
  expect(world.origin.requests[0].headers.authorization).toBe(`Bearer ${world.secret}`);
});
