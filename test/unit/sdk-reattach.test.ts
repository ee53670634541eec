import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Connection } from '../../clients/sdk/connection.ts';
import { Process } from '../../clients/sdk/process.ts';

test('a silent command outlasts restarts that are hours apart', async () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  let streams = 0;
  const server = createServer((_, response) => {
    if (++streams > 3) return response.end('{"type":"exit","exitCode":7}\n');
    vi.setSystemTime(Date.now() + 3_600_000);
    return response.destroy();
  });
  onTestFinished(() => void (vi.useRealTimers(), server.close().closeAllConnections()));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const connection = new Connection({ url: `http://127.0.0.1:${server.address().port}`, token: 'any' });
  expect(await new Process(connection, '/v1/sandboxes/a', 'p').wait()).toBe(7);
});
