// Outkey's side: sandboxes on one worker, with every check and the audit log on.
import assert from 'node:assert/strict';
import { createReadStream, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { stringify } from 'yaml';
import { setSecret } from '../../support/broker.ts';
import { freePorts } from '../../support/conda.ts';
import { MODEL_HOST } from './nginx.ts';

/** The defaults would refuse this load. The limits are still counted. */
const LIMITS = { handshakesPerSecond: 1_000_000, auditKiBPerMinute: 16_777_216 };
/** A real policy has these. They are high enough to refuse nothing. */
const COUNTED = { rate: '1000000/minute', budget: '100000000/day' };

export async function startOutkey({ home, programs, cores, files, key, originPort }) {
  home.write('config.yaml', {
    upstream: {
      hosts: { localhost: `127.0.0.1:${originPort}`, [MODEL_HOST]: `127.0.0.1:${originPort}` },
      ca: files.ca,
    },
    broker: { workers: 1, limits: LIMITS },
  });
  await setSecret(home, 'key', key);
  const [busy, quiet, unlimited] = await freePorts(3);
  const command = [process.execPath, join(import.meta.dirname, 'broker.js')];
  const program = programs.start('outkey', cores.proxy, command, { env: { OUTKEY_HOME: home.root }, ipc: true });
  const policies = { busy: policyFor(busy, COUNTED), quiet: policyFor(quiet, {}), unlimited: policyFor(unlimited, {}) };
  const { env, ca } = await program.ask({ cli: home.program, ports: { busy, quiet, unlimited }, policies });
  const sandboxAt = (port) => ({ program, port, host: `localhost:${port}`, ca, placeholder: env.API_KEY });
  return { busy: sandboxAt(busy), quiet: sandboxAt(quiet), unlimited: sandboxAt(unlimited) };
}

/** Each answered request must have left its two records. */
export async function checkAudit(home, requests) {
  const seen = { starts: 0, ends: 0 };
  for (const name of readdirSync(home.audit).filter((file) => file.endsWith('.jsonl'))) {
    for await (const line of createInterface(createReadStream(join(home.audit, name)))) {
      const { type, secret, status } = JSON.parse(line);
      if (type === 'start' && secret === 'key') seen.starts += 1;
      if (type === 'end' && status === 200) seen.ends += 1;
    }
  }
  assert.deepEqual(seen, { starts: requests, ends: requests }, 'The audit log does not match the requests.');
}

function policyFor(port, counted) {
  const api = `https://localhost:${port}/v1`;
  return stringify({
    credentials: { api: { secret: 'key', env: 'API_KEY', inject: 'bearer', ...counted } },
    rules: [
      { allow: `GET ${api}/**`, credential: 'api' },
      { ask: `POST ${api}/refunds`, credential: 'api' },
      { deny: `${api}/charges/*/dispute` },
    ],
  });
}
