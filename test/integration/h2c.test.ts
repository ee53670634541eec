// Java and `curl --http2` offer h2c with every plain request. What comes with an offer is read like anything else.
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { listenTo, splitReply, talk } from '../support/broker.ts';
import { eventually } from '../support/eventually.ts';
import { startOrigin } from '../support/origin.ts';
import { startStage } from '../support/stage.ts';

const OFFER = ['Connection: Upgrade, HTTP2-Settings', 'Upgrade: h2c', 'HTTP2-Settings: AAMAAABk'];
const CHUNKED = 'Transfer-Encoding: chunked';
let stage, plain;

const head = (line, ...headers) => [`${line} HTTP/1.1`, 'Host: plain.example.test', ...headers, '', ''].join('\r\n');
const open = () => stage.broker.tunnel('plain.example.test:80');

beforeAll(async () => {
  plain = await startOrigin({ plain: true, handler: ({ url, body }, response) => response.end(`<${url} ${body}>`) });
  stage = await startStage({
    rules: [{ allow: 'http://plain.example.test/**' }],
    hosts: () => ({ 'plain.example.test': plain.address }),
  });
});
beforeEach(() => void (plain.requests.length = 0));
afterAll(() => Promise.all([stage.close(), plain.close()]));

test('a chunked body and a request behind it arrive, and the offer does not', async () => {
  const first = `${head('POST /1', ...OFFER, CHUNKED, 'X-Name: caf\xe9')}4\r\ndata\r\n0\r\n\r\n`;
  expect(await talk(await open(), first + head('GET /2', 'Connection: close'))).toMatch(/<\/1 data>.*<\/2 >$/s);
  expect(plain.requests[0].headers['x-name']).toBe('caf\xe9');
  expect(Object.keys(plain.requests[0].headers).join()).not.toMatch(/upgrade|http2/);
});

test('one connection carries offer after offer', async () => {
  const socket = await open();
  const heard = listenTo(socket);
  for (let index = 0; index < 20; index++) {
    socket.write(`${head(`PUT /${index}`, ...OFFER, 'Content-Length: 4')}data`);
    await eventually(() => expect(heard.text).toContain(`</${index} data>`));
  }
  socket.destroy();
  expect(stage.broker.log()).toBe('');
});

test.for([
  ['h2c', 'malformed_request'],
  ['spdy/3.1', 'unsupported_request'],
  ['websocket', 'unsupported_request'],
])('a malformed chunked body after an offer of %s is refused and recorded', async ([protocol, error]) => {
  const bytes = `${head('POST /', 'Connection: Upgrade', `Upgrade: ${protocol}`, CHUNKED)}zz\r\n`;
  const { message: _, ...refusal } = JSON.parse(splitReply(await talk(await open(), bytes)).body);
  expect(refusal.error).toBe(error);
  expect((await stage.home.auditEntries()).at(-1)).toMatchObject(refusal);
  expect(plain.requests).toEqual([]);
});

test('an offer that is sent ahead of an earlier reply ends the connection, with a record', async () => {
  expect(await talk(await open(), head('GET /1') + head('GET /2', ...OFFER))).toBe('');
  expect(await stage.home.auditEntries()).toContainEqual(expect.objectContaining({ error: 'too_many_pipelined' }));
  expect(stage.broker.log()).toBe('');
});
