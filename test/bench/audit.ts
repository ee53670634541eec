// Queries, verification, export and replay, on a log of a million entries beside one of a tenth as many.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { AuditLog } from '../../broker/audit/query/log.ts';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { openWriter } from '../support/audit-records.ts';
import { CLI, createTestHome } from '../support/home.ts';
import { interleave, time } from './measure.ts';
import { chainsIn, fileOf, linesOf } from '../../broker/audit/files.ts';

const SIZES = { large: 1_000_000, small: 100_000 };
const CHAIN_ENTRIES = 50_000;
/** Each filter finds this many, spread over the whole log. */
const MATCHES = 200;
const FILTERS = { sandbox: { sandbox: 'sb-wanted' }, secret: { secret: 'wanted' }, verdict: { verdict: 'deny' } };
const POLICY = {
  credentials: { api: { secret: 'usual', inject: 'bearer' } },
  rules: [{ allow: 'GET https://*.example.test/v1/things/*', credential: 'api' }],
};

export async function* audit() {
  const homes = { large: createTestHome(), small: createTestHome() };
  const pair = (measure, unit, { large, small }, maxRatio) => ({
    measure,
    value: large,
    unit,
    beside: '100,000 entries',
    baseline: small,
    maxRatio,
  });
  const both = async (work) => ({ large: await work('large'), small: await work('small') });
  try {
    await both((size) => fill(homes[size], SIZES[size]));
    const baseline = await time(() => {
      for (const chain of chainsIn(homes.large.audit))
        for (const { text } of linesOf(fileOf(homes.large.audit, chain))) JSON.parse(text);
    });
    const { large: value } = await both((size) => time(() => new AuditLog(homes[size]).close()));
    yield { measure: 'indexing 1,000,000 entries', value, unit: 'ms', beside: 'parsing them', baseline, maxRatio: 8 };
    for (const [name, filter] of Object.entries(FILTERS)) {
      const query = (size) => () =>
        time(() => {
          const log = new AuditLog(homes[size]);
          const { length } = [...log.entries({ tenant: 'default', ...filter })];
          log.close();
          if (length !== MATCHES) throw new Error(`Found ${length} entries.`);
        }).then((ms) => 1000 * ms);
      yield pair(
        `query by ${name}, 1,000,000 entries`,
        'µs',
        await interleave(31, { large: query('large'), small: query('small') }),
        2,
      );
    }
    const replay = ['policy', 'replay', homes.small.write('agent.yaml', POLICY)];
    for (const command of [['audit', 'verify'], ['audit', 'export'], replay]) {
      yield pair(
        `${command[1]}'s peak memory, 1,000,000 entries`,
        'MB',
        await both((size) => peakMegabytes(homes[size], command)),
      );
    }
  } finally {
    for (const home of Object.values(homes)) home.remove();
  }
}

async function fill(home, count) {
  const database = openDatabase(home);
  const { chains } = (await Authority.open({ home, config: loadConfig(home), database })).auditService;
  for (let done = 0; done < count; done += CHAIN_ENTRIES) {
    const id = await chains.register();
    const writer = openWriter(home.audit, id.chain);
    for (let index = done; index < done + CHAIN_ENTRIES; index++) append(writer, index, index % (count / MATCHES));
    await chains.sign(id, writer.close(), 'closed');
  }
  await database.destroy();
}

function append(writer, index, place) {
  const subject = { tenant: 'default', sandbox: place === 0 ? 'sb-wanted' : `sb-${index >> 10}`, vmm: 'qemu' };
  const facts = {
    ...{ requestId: randomUUID(), policy: 'agent', policyHash: 'f'.repeat(64), method: 'GET', scheme: 'https' },
    ...{
      host: `api${index % 20}.example.test`,
      port: 443,
      path: `/v1/things/${index}`,
      verdict: 'allow',
      rule: 'things',
    },
    ...{ secret: place === 1 ? 'wanted' : 'usual', secretVersion: 1 },
  };
  if (place === 2)
    return writer.append(subject, { type: 'refusal', ...facts, verdict: 'deny', status: 403, error: 'denied_by_rule' });
  writer.append(subject, { type: 'start', ...facts });
  writer.append(subject, {
    type: 'end',
    requestId: facts.requestId,
    status: 200,
    bytesSent: 0,
    bytesReceived: 1024,
    durationMs: 9,
  });
}

async function peakMegabytes(home, command) {
  const child = spawn(process.execPath, [CLI, ...command], {
    env: home.env,
    stdio: ['ignore', 'ignore', 'inherit'],
  });
  let peak = 0;
  const timer = setInterval(() => {
    const [, kibibytes = 0] = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8')) ?? [];
    peak = Math.max(peak, (kibibytes * 1024) / 1e6);
  }, 50);
  const [code] = await once(child, 'exit').finally(() => clearInterval(timer));
  if (code !== 0) throw new Error(`${command.join(' ')} exited with ${code}.`);
  return peak;
}
