import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer, get } from 'node:https';
import { Duplex, PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { createLeaf, createRoot } from '../../broker/pki/certificates.ts';
import { Peers, PeerUnreachable } from '../../orchestrator/fleet/peers/peers.ts';
import { openTunnel, serveTunnels } from '../../orchestrator/fleet/peers/tunnel.ts';
import { PATIENTLY } from '../support/stage.ts';

const key = randomBytes(32);
const CALL = { method: 'GET', path: '/', actor: { tenant: 't', name: 'zoë', role: 'auditor' } };
const at = (server) => ({ id: 'b', name: 'b', address: `127.0.0.1:${server.address().port}` });

async function listening() {
  const peers = new Peers(key);
  const heard = [];
  peers.serve('api', (request, response) => response.end(JSON.stringify(heard.push(peers.relayOf(request)))));
  await peers.listen({ host: '127.0.0.1', port: 0 });
  onTestFinished(() => peers.close());
  return { node: at(peers.server), heard };
}

test('a node with the key is served, and its word on the caller is taken', async () => {
  const { node, heard } = await listening();
  expect(await new Peers(key).call(node, CALL)).toBe(1);
  expect(heard).toEqual([{ to: 'api', hops: 1, actor: CALL.actor }]);
});

test('a caller with another key, or none, gets no further than the handshake', async () => {
  const { node, heard } = await listening();
  await expect(new Peers(randomBytes(32)).call(node, CALL)).rejects.toThrow(PeerUnreachable);
  const [error] = await once(get(`https://${node.address}`, { rejectUnauthorized: false }), 'error');
  expect([error.code, heard]).toEqual(['EPROTO', []]);
});

test('a server with a certificate in place of the key is sent nothing', async () => {
  let handshakes = 0;
  const impostor = createServer(await createLeaf(await createRoot('Root'), ['127.0.0.1']));
  await once(impostor.on('secureConnection', () => handshakes++).listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void impostor.close());
  await expect(new Peers(key).call(at(impostor), CALL)).rejects.toThrow(/HANDSHAKE_FAILURE/);
  expect(handshakes).toBe(0);
});

/** Gives both ends of a tunnel, the guest's being a stream of this process. */
async function tunnelled() {
  const peers = new Peers(key);
  const [sent, heard] = [new PassThrough(), new PassThrough()];
  const own = Duplex.from({ readable: sent, writable: heard }).on('error', () => {});
  serveTunnels(peers, { connect: async () => ({ guest: own, end: () => own.destroy() }) });
  await peers.listen({ host: '127.0.0.1', port: 0 });
  onTestFinished(() => peers.close());
  return { node: at(peers.server), sent, heard };
}

test.for([
  ['end', 'whole'],
  ['destroy', 'cut'],
])("a tunnel carries bytes both ways, and tells the guest's close from a cut: %s", async ([how, outcome]) => {
  const { node, sent, heard } = await tunnelled();
  const { guest, end } = await openTunnel(new Peers(key), node, { id: 'sb-1', port: 80, actor: CALL.actor });
  onTestFinished(end);
  guest.write('question');
  expect(String(await once(heard, 'data'))).toBe('question');
  const [answer, chunks] = [randomBytes(300_000), []];
  guest.on('data', (chunk) => chunks.push(chunk));
  for (const [from, to] of [[0, 1], [1, 70_000], [70_000]]) sent.write(answer.subarray(from, to));
  await expect.poll(() => Buffer.concat(chunks).equals(answer), PATIENTLY).toBe(true);
  sent[how]();
  expect(
    await once(guest, 'end').then(
      () => 'whole',
      () => 'cut',
    ),
  ).toBe(outcome);
});

test('a node of the first release gets plain bytes through a tunnel', async () => {
  const { node, sent } = await tunnelled();
  const { socket } = await new Peers(key).send(node, { ...CALL, method: 'CONNECT', path: 'sb-1:80' });
  sent.end('answer');
  expect(await text(socket)).toBe('answer');
});
