// The client. For each message it loads one port on loopback for a while, and checks every reply.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, createSecureContext } from 'node:tls';
import { Client } from 'undici';

process.once('disconnect', () => process.exit());
let begin;
// One message opens the connections and the next starts the load, so that the proxy's CPU time can be read between.
process.on('message', async (message) => {
  if (message !== 'begin') begin = await prepare(message);
  process.send(message === 'begin' ? await begin() : 'ready');
});

async function prepare({
  port,
  host,
  servername = 'localhost',
  ca,
  placeholder,
  path,
  body,
  connections,
  reconnects,
  ...timing
}) {
  // Hosts differ in the group that they prefer, and a slow one would hide what the proxy adds to a handshake.
  const secureContext = createSecureContext({ ca, ecdhCurve: 'X25519' });
  // No session is kept, so each handshake is a full one.
  const dial = (_, done) => {
    const socket = connect({ host: '127.0.0.1', port, servername, secureContext }).setNoDelay(true);
    socket.once('error', done).once('secureConnect', () => done(null, socket.off('error', done)));
  };
  const headers = { host, authorization: `Bearer ${placeholder}`, accept: 'application/json', 'user-agent': 'bench' };
  const posting = body && { method: 'POST', body, headers: { ...headers, 'content-type': 'application/json' } };
  const request = { method: 'GET', path, headers, reset: reconnects, ...posting };
  const clients = Array.from({ length: connections }, () => new Client(`https://127.0.0.1:${port}`, { connect: dial }));
  await Promise.all(clients.map((client) => get(client, posting ? request : { ...request, path: '/v1/small' })));
  return () => run(clients, request, timing);
}

async function run(clients, request, { durationMs, pauseMs }) {
  const result = { latenciesMs: [], bytes: 0 };
  const start = performance.now();
  const loop = async (client) => {
    for (let sent; (sent = performance.now()) < start + durationMs;) {
      const { bytes, tail } = await get(client, request);
      result.latenciesMs.push(performance.now() - sent);
      result.bytes += bytes;
      result.tail = tail;
      if (pauseMs) await sleep(pauseMs);
    }
  };
  await Promise.all(clients.map(loop));
  const seconds = (performance.now() - start) / 1000;
  await Promise.all(clients.map((client) => client.close()));
  return { ...result, seconds, tail: Buffer.concat(result.tail).toString('latin1').slice(-256) };
}

/** `tail` is the last two chunks of the body. */
function get(client, request) {
  return new Promise((resolve, reject) => {
    let bytes = 0;
    let tail = [];
    client.dispatch(request, {
      onConnect() {},
      onHeaders(status) {
        if (status !== 200) throw new Error(`The reply was ${status}. The origin answers 401 unless the key was set.`);
      },
      onData(chunk) {
        bytes += chunk.length;
        tail = [...tail.slice(-1), chunk];
      },
      onComplete: () => resolve({ bytes, tail }),
      onError: reject,
    });
  });
}
