// Bounds failed sign-ins. One address gets a share of the limit, so it cannot shut out the rest.
import { OutkeyError } from '../../../core/errors.ts';
import { sourceOf } from '../http/connection-limit.ts';

const FAILURES_PER_MINUTE = { inAll: 240, perAddress: 30 };

/** A made-up code costs a call to the provider and three audit records, and a full log stops every sandbox's keys. */
export class FailureLimit {
  #minute = { endMs: 0, inAll: 0, bySource: new Map<string, number>() };

  /** An attempt counts as a failure until it has succeeded, so that many at once get no further. */
  async attempt<Result>(address: string, work: () => Promise<Result>): Promise<Result> {
    if (this.#minute.endMs <= Date.now()) this.#minute = { endMs: Date.now() + 60_000, inAll: 0, bySource: new Map() };
    const [minute, source] = [this.#minute, sourceOf(address)];
    const { inAll, perAddress } = FAILURES_PER_MINUTE;
    if ((minute.bySource.get(source) ?? 0) >= perAddress) throw tooMany(`${perAddress} sign-ins from your address`);
    if (minute.inAll >= inAll) throw tooMany(`${inAll} sign-ins to this console`);
    const count = (change: number): void => {
      minute.inAll += change;
      minute.bySource.set(source, (minute.bySource.get(source) ?? 0) + change);
    };
    count(1);
    const result = await work();
    count(-1);
    return result;
  }
}

function tooMany(what: string): OutkeyError {
  return new OutkeyError('over_quota', `${what} have failed within a minute.`, 'Wait a minute, and sign in again.');
}
