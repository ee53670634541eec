import { fromRawHeaders } from '../../broker/http/message.ts';
import { jsonInjector } from '../../broker/inject/body.ts';
import { sign } from '../../broker/inject/sigv4.ts';
import { foldText } from '../../broker/policy/fold-text.ts';
import { targetOf } from '../../broker/policy/pattern.ts';

const URL = 'https://a.test/x';

/** The CPU time of requests that would hold a worker for many seconds if their handling were quadratic. */
export async function* costs() {
  const marks = `a${'\u0301'.repeat(40_000)}${'\u0316'.repeat(40_000)}`;
  const headers = fromRawHeaders(['content-type', 'application/json']);
  const slots = { ...targetOf('POST', URL), headers, body: `{${'"k":"",'.repeat(30_000)}"z":1}` };
  const parameters = { ...targetOf('GET', URL), query: 'a&'.repeat(16_000) };
  const keys = { accessKeyId: 'id', secretAccessKey: 'key' };
  const works = {
    'folding 80,000 combining marks': () => foldText(marks),
    'filling a JSON slot 30,000 times': () => jsonInjector({ kind: 'json', name: 'k' }).fill(slots, 'secret'),
    'signing a parameter 16,000 times': () => sign(parameters, parameters, { service: 's3', region: 'r' }, keys),
  };
  for (const [measure, work] of Object.entries(works)) {
    const before = process.cpuUsage();
    await work();
    yield { measure, value: process.cpuUsage(before).user / 1000, unit: 'ms', maxValue: 1000 };
  }
}
