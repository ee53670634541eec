// A forwarded port's listener, before any sandbox is involved.
import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { Forward } from '../../orchestrator/ports/forward.ts';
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
