import { EventEmitter } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { openLinkPort } from '../../orchestrator/frontends/console/port.ts';
import { listenOnTcp } from '../../orchestrator/frontends/http/tcp.ts';

/** Offers connections to a server's listener for them, and gives those that it took. */
function open(accept, remoteAddress, count) {
  const sockets = Array.from({ length: count }, () => Object.assign(new EventEmitter(), { remoteAddress }));
  for (const socket of sockets) accept(Object.assign(socket, { destroy: () => (socket.isRefused = true) }));
  return sockets.filter(({ isRefused }) => !isRefused);
}

async function apiPort() {
  const config = { api: { listen: { host: '127.0.0.1', port: 0 } } };
  return listenOnTcp({ routing() {} }, 'api', config, 'hardware');
}

test.for([
  ['the API', apiPort, 4096, 64],
  ['the console', () => openLinkPort({ host: '127.0.0.1', port: 0 }), 256, 256],
])('one address cannot take all connections of %s, and each other gets a share', async ([, listen, most, share]) => {
  const server = await listen();
  onTestFinished(() => void server.close());
  const accept = server.listeners('connection').at(-1);
  const flood = open(accept, '2001:db8::1', 6000);
  const others = ['2001:db8::2', '192.0.2.1', '::ffff:192.0.2.1', '192.0.2.2'].map(
    (each) => open(accept, each, 300).length,
  );
  expect([flood.length, ...others]).toEqual([most, 0, share, 0, share]);
  expect(server.maxConnections).toBeGreaterThanOrEqual(most + 7 * share);

  for (const socket of flood) socket.emit('close');
  expect(open(accept, '2001:db8::1', 200)).toHaveLength(200);
});
