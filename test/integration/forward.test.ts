// A forwarded port's listener, before any sandbox is involved.
import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { Forward } from '../../orchestrator/ports/forward.ts';
import { Ports } from '../../orchestrator/ports/ports.ts';
import { newToken } from '../../orchestrator/ports/token.ts';

const UPGRADE = 'GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n';

test('refused WebSockets that never hang up do not use up its connections', async () => {
  const forward = new Forward(undefined, 3000, newToken().tokenHash);
  await forward.listen('127.0.0.1', 0);
  onTestFinished(() => forward.close());
  for (let count = 0; count < 300; count++) {
    const socket = connect({ host: '127.0.0.1', port: forward.address.port, allowHalfOpen: true });
    onTestFinished(() => void socket.destroy());
    let reply = '';
    socket.on('data', (data) => (reply += data)).write(UPGRADE);
    await once(socket, 'end');
    expect(reply).toContain('401');
  }
});

test('opening a port again at the same host name replaces its token', async () => {
  const sandbox = { record: { id: 'sb-1' }, services: { store: { putPort: async () => {} } } };
  const ports = await Ports.restore({ services: { store: { ports: async () => [] } }, find: () => undefined });
  onTestFinished(() => ports.stop());
  const first = await ports.open(sandbox, 3000, { host: 'localhost', port: 0 });
  const { origin, port } = new URL(first.url);
  const second = await ports.open(sandbox, 3000, { host: 'localhost', port: Number(port) });
  expect(new URL(second.url).origin).toBe(origin);
  expect(second.token).not.toBe(first.token);
});
