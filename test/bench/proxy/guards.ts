// What a taint and a token budget cost a model call. The origin answers at once, as no model does.
import { join } from 'node:path';
import { stringify } from 'yaml';
import { findProgram } from '../../../core/program.ts';
import { freePorts } from '../../support/conda.ts';
import { interleave } from '../measure.ts';
import { MODEL_HOST } from './nginx.ts';
import { allowedCores } from './programs.ts';
import { Stage } from './stage.ts';

const ROUNDS = 15;
const MEASURE = 'model calls under a taint and a token budget';
const messages = [{ role: 'user', content: 'Fix the failing test. '.repeat(90) }];
const CALL = { path: '/v1/messages', body: JSON.stringify({ model: 'claude-a', max_tokens: 4096, messages }) };

export async function* guards() {
  const [nginxPath, cores] = [findProgram('nginx'), allowedCores()];
  if (!nginxPath || cores.length < 2)
    return yield { measure: MEASURE, skipped: 'skipped: it needs nginx and two cores' };
  const stage = new Stage(nginxPath, cores);
  try {
    await stage.open({});
    const [guarded, plain] = await freePorts(2);
    const command = [process.execPath, join(import.meta.dirname, 'broker.js')];
    const program = stage.programs.start('guards', stage.cores.proxy, command, {
      env: { OUTKEY_HOME: stage.folder },
      ipc: true,
    });
    const policies = { guarded: policyFor(guarded, true), plain: policyFor(plain, false) };
    const { env, ca } = await program.ask({ cli: stage.home.program, ports: { guarded, plain }, policies });
    const side = { program, ca, servername: MODEL_HOST, placeholder: env.API_KEY };
    const load = (port, durationMs = 1000) =>
      stage.load({ ...side, port, host: `${MODEL_HOST}:${port}` }, { ...CALL, connections: 32, durationMs });
    for (const port of [guarded, plain]) await load(port, 6000);
    const figures = await interleave(ROUNDS, { guarded: () => load(guarded), plain: () => load(plain) });
    const row = (key) => ({ value: figures.guarded[key], beside: 'neither', baseline: figures.plain[key] });
    yield { measure: MEASURE, unit: '/s', ...row('perSecond'), minRatio: 0.9 };
    yield { measure: 'CPU time a model call', unit: 'µs', ...row('cpuUs') };
  } finally {
    await stage.close();
  }
}

/** Both policies read the body and count requests, as a preset with a rate does. */
function policyFor(port, isGuarded) {
  const api = `https://${MODEL_HOST}:${port}/v1`;
  const only = (keys) => (isGuarded ? keys : {});
  const model = { secret: 'key', env: 'API_KEY', inject: 'bearer', rate: '1000000/minute' };
  const body = { model: { glob: 'claude-*' }, 'tools.type': { optional: true, equals: 'custom' } };
  return stringify({
    name: `models-${port}`,
    credentials: { model: { ...model, ...only({ tokens: '100000000000/day' }) } },
    rules: [
      { allow: `POST ${api}/messages`, credential: 'model', body, effect: 'read', ...only({ taint: 'untrusted' }) },
      { allow: 'GET https://mail.example.test/**', ...only({ taint: 'private' }) },
      ...(isGuarded ? [{ deny: `POST ${api}/**`, whenTainted: ['private', 'untrusted'] }] : []),
    ],
  });
}
