// What the parts of one soak share: chance, time, and the count of what happened.
import { hash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { ConnectionLost, DaemonAbsent } from '../../clients/sdk/transport.ts';

const HANG_MS = 300_000;
const EXPECTED = ['unavailable', 'at_capacity', 'kms_unavailable', 'guest_failure', 'host_failure', 'not_found'];

/** Only a full disk excuses the audit log, and the change is then refused. */
function isExpected({ code, message }) {
  return EXPECTED.includes(code) || (code === 'audit_unavailable' && message.includes('ENOSPC'));
}

export class Run {
  counts = {};
  /** What must never happen. */
  violations = [];
  #draws = 0;

  constructor(world, { seed, minutes }) {
    Object.assign(this, { world, seed, over: AbortSignal.timeout(60_000 * minutes) });
  }

  /** A seed gives the same draws, though timing decides who gets each. */
  between(min, max) {
    return min + (hash('sha256', `${this.seed} ${this.#draws++}`, 'buffer').readUInt32BE() % (max - min + 1));
  }

  pick(items) {
    return items[this.between(0, Math.max(0, items.length - 1))];
  }

  count(name) {
    this.counts[name] = (this.counts[name] ?? 0) + 1;
  }

  violate(text) {
    this.violations.push(text);
    process.stderr.write(`${new Date().toISOString()} VIOLATION ${text}\n`);
  }

  rest(minSeconds, maxSeconds) {
    return sleep(this.between(1000 * minSeconds, 1000 * maxSeconds), undefined, { signal: this.over }).catch(() => {});
  }

  async repeat(step) {
    while (!this.over.aborted) await step();
  }

  /** Gives `reply` if the call was acknowledged, and else whether it may have taken effect unheard. */
  async call(name, method, path, json) {
    const signal = AbortSignal.timeout(HANG_MS);
    try {
      const reply = (await this.world.api.call(method, path, { json, signal })) ?? {};
      this.count(`${name}: acknowledged`);
      return { reply };
    } catch (error) {
      const isLost = error instanceof ConnectionLost;
      this.count(`${name}: ${isLost ? 'no daemon' : error.code}`);
      if (signal.aborted) this.violate(`${method} ${path} hung`);
      else if (!isExpected(error)) this.violate(`${method} ${path} failed with ${error.code}: ${error.message}`);
      await this.rest(0.5, 2);
      return { error, isUnheard: isLost && !(error instanceof DaemonAbsent) };
    }
  }

  /** Repeats a call until it is acknowledged. */
  async insist(...call) {
    while (!(await this.call(...call)).reply) this.over.throwIfAborted();
  }
}
