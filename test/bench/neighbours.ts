// How long one tenant's largest inputs keep another tenant's request waiting.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { freePorts } from '../support/conda.ts';
import { World } from '../support/world.ts';
import { time } from './measure.ts';

const NARROWINGS = 16;
const LIMITS = 100;
const TEXT_BYTES = 256 * 1024;
const API = 'https://api.example.test';

const textOf = (name, rules) => JSON.stringify({ name, rules });
const many = (count, make) => Array.from({ length: count }, (_, number) => make(number));

/** Every one of these limits counts every request. */
const counted = many(LIMITS / 2, (n) => ({ allow: `${API}/**`, id: `r${n}`, rate: '9999/s', budget: '9999/day' }));

/** It has all the limits that one may have, and as many rules as the text that the others leave can hold. */
function largest(bytes) {
  const rule = (n) => ({ deny: `https://a.test/${10_000 + n}` });
  const room = Math.floor((bytes - textOf('large', counted).length) / (JSON.stringify(rule(0)).length + 1));
  return textOf('large', [...counted, ...many(room, rule)]);
}

export async function* neighbours() {
  const [port] = await freePorts(1);
  const world = await new World().open({ api: { listen: `127.0.0.1:${port}` } });
  try {
    const { token } = await world.api.call('POST', '/v1/tokens', { json: { name: 'b', role: 'admin', tenant: 'b' } });
    const ask = async () => {
      const reply = await fetch(`http://127.0.0.1:${port}/v1/secrets`, {
        headers: { authorization: `Bearer ${token}` },
      });
      assert.deepEqual(await reply.json(), { secrets: [], next: null });
    };
    const [id, pid] = [await world.create(), await world.daemonPid()];
    const threadMs = () => readFileSync(`/proc/${pid}/task/${pid}/schedstat`, 'utf8').split(' ')[0] / 1e6;

    /** The other tenant asks again as soon as it has its answer. On a busy host, only the thread's time is Outkey's. */
    async function longestDuring(work) {
      const longest = { wait: 0, thread: 0 };
      let isOver = false;
      const working = work().finally(() => (isOver = true));
      while (!isOver) {
        const before = threadMs();
        longest.wait = Math.max(longest.wait, await time(ask));
        longest.thread = Math.max(longest.thread, threadMs() - before);
      }
      await working;
      return longest;
    }

    const small = many(NARROWINGS - 1, (n) => textOf(`small-${n}`, counted));
    const large = largest(TEXT_BYTES - small.join('').length);
    const policy = textOf(
      'agent',
      many(10_000, (n) => ({ allow: `GET ${API}/v1/r${n}/**`, rate: '9/s' })),
    );
    const show = () => world.api.call('GET', `/v1/sandboxes/${id}/policy`);
    const loads = {
      'the largest narrowings load and count': async () => {
        for (const text of [large, ...small]) await world.post(id, 'narrow', { text });
        const statuses = await world.sh(id, `curl -sZ -o /dev/null -w '%{http_code}' '${API}/v1/[1-8]'`);
        assert.equal(statuses.match(/200/g).length, 8);
        await show();
      },
      'a policy of 10,000 rules is applied and shown': async () => {
        await world.api.call('POST', '/v1/policies', { json: { text: policy } });
        await show();
      },
    };
    await longestDuring(() => sleep(1000));
    for (const [what, work] of Object.entries(loads)) {
      const [idle, busy] = [await longestDuring(() => sleep(5000)), await longestDuring(work)];
      const row = { unit: 'ms', beside: 'at rest', maxValue: 100 };
      yield { ...row, measure: `another tenant's longest wait while ${what}`, value: busy.wait, baseline: idle.wait };
      yield { ...row, measure: "the daemon's own time in one such wait", value: busy.thread, baseline: idle.thread };
    }
  } finally {
    await world.close();
  }
}
