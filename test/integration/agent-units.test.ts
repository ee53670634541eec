// Runs the guest agent's own tests, which lie beside its source.
import { spawn } from 'node:child_process';
import { expect, test } from 'vitest';
import { SEARCH_PATH } from '../../core/program.ts';
import { findGo } from '../../guest-image/go.ts';
import { AGENT_SOURCE } from '../../guest-image/image.ts';
import { finish } from '../support/home.ts';

test('go test passes', async () => {
  const env = { ...process.env, PATH: SEARCH_PATH, CGO_ENABLED: '0', GOTOOLCHAIN: 'local', GOWORK: 'off' };
  const result = await finish(spawn(findGo(), ['test', '-trimpath', '-timeout', '120s'], { cwd: AGENT_SOURCE, env }));
  expect(result).toMatchObject({ code: 0, stdout: expect.stringMatching(/^PASS\n/) });
});
