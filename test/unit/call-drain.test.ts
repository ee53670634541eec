import { once } from 'node:events';
import { Agent, createServer, get } from 'node:http';
import { expect, test } from 'vitest';
import { CallDrain } from '../../orchestrator/frontends/http/drain.ts';

/** Makes one call, which the server leaves unanswered. */
async function callInFlight(path: string) {
  const [drain, server] = [new CallDrain(), createServer()];
  drain.add(server);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const call = get({ host: '127.0.0.1', port: server.address().port, path, agent: new Agent({ keepAlive: true }) });
  const outcome = once(call, 'response').then(
    ([{ headers }]) => headers.connection,
    ({ code }) => code,
  );
  const [, reply] = await once(server, 'request');
  return { drain, reply, outcome };
}

test('a call that outlasts its time is cut, and counted', async () => {
  const { drain, outcome } = await callInFlight('/v1/sandboxes/runs/exec');
  expect([await drain.close(20), await outcome]).toEqual([{ callsCut: 1, streamsCut: 0 }, 'ECONNRESET']);
});

test('a kept connection closes with its reply', async () => {
  const { drain, reply, outcome } = await callInFlight('/v1/sandboxes');
  const closed = drain.close(3_600_000);
  reply.end();
  expect([await closed, await outcome]).toEqual([{ callsCut: 0, streamsCut: 0 }, 'close']);
});

test.each([
  '/v1/runs',
  '/v1/sandboxes/job/processes/p-1/output?offset=0',
  '/v1/sandboxes/job/files/watch?path=/tmp',
  '/process.Process/Connect',
  '/filesystem.Filesystem/WatchDir',
  '/room/512/sb-1',
])('nothing waits for %s', async (path) => {
  const { drain } = await callInFlight(path);
  expect(await drain.close(3_600_000)).toEqual({ callsCut: 0, streamsCut: 1 });
});
