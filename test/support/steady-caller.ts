// A guest that calls ten times a second, whether or not its earlier calls have been answered.
import assert from 'node:assert/strict';
import { eventually } from './eventually.ts';
import type { World } from './world.ts';

/** Each call makes its own lookup, connection and handshake, and none is tried again. */
const PROGRAM = `
import http.client, json, os, ssl, threading, time
context, calls, threads = ssl.create_default_context(), [], []
def call():
    start = time.monotonic()
    try:
        connection = http.client.HTTPSConnection('api.example.test', context=context, timeout=60)
        connection.request('GET', '/v1/steady')
        outcome = connection.getresponse().read().decode()
        connection.close()
    except Exception as error:
        outcome = repr(error)
    calls.append({'outcome': outcome, 'ms': 1000 * (time.monotonic() - start)})
begun = time.monotonic()
while not os.path.exists('stop'):
    threads.append(threading.Thread(target=call))
    threads[-1].start()
    time.sleep(max(0, begun + len(threads) / 10 - time.monotonic()))
for thread in threads: thread.join()
print(json.dumps(calls))
`;

export interface SteadyCaller {
  /** Resolves once the origin has seen this many more calls. */
  more(count: number): Promise<void>;
  /** The outcome of a call that succeeded is "ok". */
  stop(): Promise<{ outcome: string; ms: number }[]>;
}

export async function startSteadyCaller(world: World, id: string): Promise<SteadyCaller> {
  await world.sh(id, 'rm -f stop over; (python3 -c "$PROGRAM" >calls.json; touch over) >/dev/null 2>&1 &', {
    env: { PROGRAM },
  });
  const seen = (): number => world.origin.requests.filter(({ url }) => url === '/v1/steady').length;
  return {
    async more(count) {
      const wanted = seen() + count;
      await eventually(() => assert.ok(seen() >= wanted));
    },
    stop: async () =>
      JSON.parse(await world.sh(id, 'touch stop; until [ -e over ]; do sleep 0.2; done; cat calls.json')),
  };
}
