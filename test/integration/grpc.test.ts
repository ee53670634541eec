// H6, with grpc-js on both sides. Messages are bare bytes, so no schema is needed.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import grpc from '@grpc/grpc-js';
import { setSecret } from '../support/broker.ts';
import { eventually } from '../support/eventually.ts';
import { issueFor, startProtocolStage } from '../support/protocol-stage.ts';
import { KEY } from '../support/stage.ts';

const HOST = 'rpc.example.test';
const codec = {
  requestSerialize: Buffer.from,
  requestDeserialize: String,
  responseSerialize: Buffer.from,
  responseDeserialize: String,
};
const method = (name, streams) => ({
  path: `/test.Echo/${name}`,
  requestStream: streams,
  responseStream: streams,
  ...codec,
});
const SERVICE = {
  Unary: method('Unary', false),
  Chat: method('Chat', true),
  Fail: method('Fail', false),
  Secret: method('Secret', false),
};
const keyOf = (call) => call.metadata.get('authorization')[0].slice('Bearer '.length);
const received = [];
let stage, server, client;

beforeAll(async () => {
  const { ca, tls } = await issueFor(HOST);
  server = new grpc.Server();
  server.addService(SERVICE, {
    Unary(call, done) {
      received.push(keyOf(call));
      const trailers = new grpc.Metadata();
      trailers.set('x-used', keyOf(call));
      done(null, `${call.request} ${keyOf(call)}.`, trailers);
    },
    Chat: (call) => call.on('data', (word) => call.write(word.toUpperCase())).on('end', () => call.end()),
    Fail: (call, done) => done({ code: grpc.status.NOT_FOUND, details: `nothing for ${keyOf(call)}` }),
  });
  const identity = grpc.ServerCredentials.createSsl(null, [
    { cert_chain: Buffer.from(tls.cert), private_key: Buffer.from(tls.key) },
  ]);
  const port = await promisify(server.bindAsync.bind(server))('127.0.0.1:0', identity);
  stage = await startProtocolStage(
    ca,
    { [HOST]: `127.0.0.1:${port}` },
    {
      credentials: { api: { secret: 'key', env: 'KEY', inject: 'bearer' } },
      rules: [
        { allow: `POST https://${HOST}/test.Echo/*`, credential: 'api' },
        { deny: `https://${HOST}/test.Echo/Secret` },
      ],
    },
  );
  vi.stubEnv('grpc_proxy', stage.broker.proxyUrl).stubEnv('no_grpc_proxy', 'nothing.invalid');
  client = new (grpc.makeGenericClientConstructor(SERVICE))(
    `${HOST}:443`,
    grpc.credentials.createSsl(readFileSync(stage.broker.caFile)),
  );
});

afterAll(async () => {
  client.close();
  server.forceShutdown();
  await stage.close();
});

function unary(name, message) {
  return new Promise((resolve) => {
    let reply;
    client[name](message, (_, value) => (reply = value)).on('status', (status) =>
      setImmediate(() => resolve({ reply, ...status })),
    );
  });
}

test('H6: a unary call has its metadata filled, and its message and trailers scrubbed', async () => {
  const placeholder = stage.broker.env.KEY;
  const { reply, code, metadata } = await unary('Unary', 'hello');
  expect([reply, code, metadata.get('x-used'), received]).toEqual([`hello ${placeholder}.`, 0, [placeholder], [KEY]]);
});

test('H6: a two-way stream gets each answer before the next message is sent', async () => {
  const call = client.Chat();
  for (const word of ['one', 'two', 'x'.repeat(200_000)]) {
    call.write(word);
    expect(await once(call, 'data')).toEqual([word.toUpperCase()]);
  }
  call.end();
  expect(await once(call, 'status')).toMatchObject([{ code: 0 }]);
});

test('H6: a status-only error keeps its code and text, and a refusal is PERMISSION_DENIED', async () => {
  expect(await unary('Fail', 'x')).toMatchObject({
    code: grpc.status.NOT_FOUND,
    details: `nothing for ${stage.broker.env.KEY}`,
  });
  expect(await unary('Secret', 'x')).toMatchObject({ code: grpc.status.PERMISSION_DENIED });
});

test("a message keeps its length when the secret's differs from its placeholder's", async () => {
  const longer = `${KEY}_rotated`;
  await setSecret(stage.home, 'key', longer);
  await eventually(async () => {
    const { reply } = await unary('Unary', 'hello');
    expect(received.at(-1)).toBe(longer);
    expect(reply).toBe(`hello ${stage.broker.env.KEY.repeat(2).slice(0, longer.length)}.`);
  });
});
