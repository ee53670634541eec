// The Audit and Secrets pages in Chromium, and a task's queries, with a million entries beside a thousand.
import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { fileOf } from '../../broker/audit/files.ts';
import { launchBrowser } from '../support/browser.ts';
import { Service } from '../support/service.ts';
import { interleave, time } from './measure.ts';

export const SIZES = { large: { entries: 1_000_000, sandboxes: 2000 }, small: { entries: 1000, sandboxes: 10 } };
const CHAIN_ENTRIES = 50_000;
/** The page's 24 hours begin within the log, so a summary has to cut it. */
const SPAN_MS = 30 * 3_600_000;
const MOST_AT_ONCE = 100;
const SECRETS = ['model-key', 'git-token', 'chat-token', 'unused'];

export async function* auditPages() {
  const services = { large: new Service(), small: new Service() };
  const browser = await launchBrowser();
  const pages = {};
  const compare = async (measure, rounds, work, maxRatio?) => {
    const side = (size) => () => time(() => work(size));
    const { large, small } = await interleave(rounds, { large: side('large'), small: side('small') });
    return {
      measure: `${measure}, 1,000,000 entries`,
      value: large,
      unit: 'ms',
      beside: '1,000',
      baseline: small,
      maxRatio,
    };
  };
  try {
    for (const [size, service] of Object.entries(services)) {
      await fill(await service.open(), SIZES[size]);
      pages[size] = await browser.newPage();
      await pages[size].goto((await service.api.call('POST', '/v1/console/links')).url);
      await pages[size].getByRole('button', { name: 'Sign out' }).waitFor();
    }
    const view = (path, isShown) => async (size) => {
      const page = pages[size];
      await page.goto(new URL(path, page.url()).href);
      await page.waitForFunction(isShown);
      // A page that stayed open would go on asking while the other is timed.
      await page.evaluate(() => Object.defineProperty(document, 'hidden', { value: true }));
    };
    const hasAll = () => ['.entries', '.breakdowns', 'canvas'].every((part) => document.querySelector(part));
    const hasUses = () => document.querySelector('.secrets')?.textContent.includes('Loading') === false;
    yield compare("the Audit page's first view", 15, view('/audit', hasAll), 2);
    yield compare("the Secrets page's first view", 15, view('/secrets', hasUses), 2);

    let round = 0;
    const askForTask = async (size) => {
      const sandbox = idOf((37 * round++) % SIZES[size].sandboxes);
      const get = (path) => services[size].api.call('GET', `${path}?sandbox=${sandbox}&descendants=true`);
      const [{ totals }] = await Promise.all([get('/v1/audit/summary'), get('/v1/audit')]);
      if (totals.requests !== SIZES[size].entries / SIZES[size].sandboxes) throw new Error(`${sandbox} is miscounted.`);
    };
    yield compare("a task's summary and first page", 101, askForTask, 2);
    const since = () => new Date(Date.now() - 86_400_000).toISOString();
    yield compare("the day's summary alone", 31, (size) =>
      services[size].api.call('GET', `/v1/audit/summary?since=${since()}`),
    );
  } finally {
    await Promise.all([browser.close(), ...Object.values(services).map((service) => service.close())]);
  }
}

const idOf = (index) => `sb-${String(index).padStart(12, '0')}`;

/** The lines are written directly, since a writer would date them all now. The first query then indexes them. */
export async function fill(service, { entries, sandboxes }, sandboxOf = idOf) {
  for (const name of SECRETS)
    await service.api.call('PUT', `/v1/secrets/${name}`, { json: { value: `made-up-${randomUUID()}` } });
  const atOnce = Math.min(sandboxes, MOST_AT_ONCE);
  const waveEntries = (entries / sandboxes) * atOnce;
  const start = Date.now() - SPAN_MS;
  for (let done = 0; done < entries; done += CHAIN_ENTRIES) {
    const lines = [];
    for (let index = done; index < Math.min(entries, done + CHAIN_ENTRIES); index++) {
      const task = Math.floor(index / waveEntries) * atOnce + (index % atOnce);
      const step = Math.floor((index % waveEntries) / atOnce);
      const when = new Date(start + (SPAN_MS * index) / entries).toISOString();
      const common = { v: 1, time: when, tenant: 'default', sandbox: sandboxOf(task), subject: `user-${task % 200}` };
      const creation = { type: 'act', kind: 'lifecycle', action: 'sandbox.create', actor: `token:job-${task % 20}:1` };
      if (step === 0) lines.push(JSON.stringify({ ...common, requestId: randomUUID(), ...creation }));
      const requestId = randomUUID();
      for (const record of recordsOf(task, step)) lines.push(JSON.stringify({ ...common, requestId, ...record }));
    }
    writeFileSync(fileOf(service.home.audit, `generated-${done}`), `${lines.join('\n')}\n`);
  }
  await service.api.call('GET', '/v1/audit');
}

/** In a hundred steps, a task makes 60 model calls and 35 reads, is refused 3 times, and makes 2 writes like no other's. */
function recordsOf(task, step) {
  const share = (37 * step + task) % 100;
  const sent = (facts, end = {}) => [
    { type: 'start', verdict: 'allow', method: 'POST', scheme: 'https', port: 443, secretVersion: 1, ...facts },
    { type: 'end', status: 200, bytesSent: 512, bytesReceived: 1024, durationMs: 9, ...end },
  ];
  if (share < 60) {
    const usage = { model: `model-${task % 3}`, inputTokens: 1000 + step, outputTokens: 100 };
    return sent({ host: 'model.test', path: '/v1/messages', effect: 'read', secret: 'model-key' }, usage);
  }
  if (share < 95) return sent({ method: 'GET', host: `api${share % 10}.test`, path: `/${step}`, secret: 'git-token' });
  if (share < 97) return sent({ host: 'chat.test', path: `/threads/${task}/${step}`, secret: 'chat-token' });
  const refusal = { type: 'refusal', verdict: 'deny', status: 403, error: 'no_matching_rule' };
  return [{ ...refusal, method: 'GET', host: `other${task % 50}.test`, port: 443, path: `/${share}` }];
}
