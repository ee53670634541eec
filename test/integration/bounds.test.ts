// What a worker holds, in memory and in descriptors, whatever passes through it.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { brotliCompressSync, constants, gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { API, request, startStage } from '../support/stage.ts';
import { transfer } from '../support/transfer.ts';
import { descriptorsOf, growthDuring } from '../support/worker.ts';

const MIB = 2 ** 20;

test.for(['1.1', '2'])('H8: 300 MiB go each way over HTTP/%s to slow readers, in flat memory', async (version) => {
  const { sent, received, growth } = await transfer(300, version);
  expect(received).toEqual(sent);
  expect(growth).toBeLessThan(64e6);
});

describe('with one origin', () => {
  let stage;
  beforeAll(async () => void (stage = await startStage()));
  afterAll(() => stage.close());

  const entriesFor = async (path) => (await stage.home.auditEntries()).filter((entry) => entry.path === path);
  const replyWith = (coding, body) =>
    (stage.origin.handler = (_, response) => response.writeHead(200, { 'content-encoding': coding }).end(body));

  test('H9: 100 dropped connections leave 100 closes at the origin, 100 entries and no descriptor', async () => {
    let closes = 0;
    stage.origin.handler = (_, response) => response.once('close', () => closes++).write('begun\n');
    const baseline = descriptorsOf(stage.broker);
    const open = async () => {
      const socket = await stage.broker.secure('api.example.test');
      socket.write(request('GET /dropped'));
      await once(socket, 'data');
      return socket;
    };
    const sockets = await Promise.all(Array.from({ length: 100 }, open));
    expect(descriptorsOf(stage.broker)).toBeGreaterThanOrEqual(baseline + 200);
    for (const socket of sockets) socket.destroy();
    await eventually(() => expect([closes, descriptorsOf(stage.broker)]).toEqual([100, baseline]));
    expect(await entriesFor('/dropped')).toMatchObject(sockets.map(() => ({ error: 'connection_closed' })));
  });

  test.for([
    // Members in a row are one stream: these unpack to 4 GiB.
    ['gzip', () => Buffer.concat(Array(256).fill(gzipSync(Buffer.alloc(16 * MIB))))],
    ['br', () => brotliCompressSync(Buffer.alloc(256 * MIB), { params: { [constants.BROTLI_PARAM_QUALITY]: 2 } })],
  ])('a decompression bomb in %s is broken off and recorded', async ([coding, pack]) => {
    replyWith(coding, pack());
    const growth = await growthDuring(stage.broker, async () => {
      const { code, stdout } = await stage.broker.curl('-o', '/dev/null', '-w', '%{size_download}', `${API}/${coding}`);
      expect(code).not.toBe(0);
      expect(Number(stdout)).toBeLessThan(17 * MIB);
    });
    expect(growth).toBeLessThan(64e6);
    expect(await entriesFor(`/${coding}`)).toMatchObject([
      { error: 'unscannable_reply', reason: expect.stringContaining('1/200') },
    ]);
  });

  test.for([
    ['a large reply at a common ratio', () => Buffer.from(randomBytes(12 * MIB).toString('hex'))],
    ['a small reply at any ratio', () => Buffer.alloc(MIB, 'a')],
  ])('%s is no bomb', async ([, make]) => {
    const plain = make();
    replyWith('gzip', gzipSync(plain, { level: 1 }));
    const { code, body } = await stage.broker.curl('--compressed', API);
    expect([code, body === String(plain)]).toEqual([0, true]);
  });

  test.for(['gzip', 'deflate', 'br'])('an empty chunked reply that is labelled %s is passed on', async (coding) => {
    replyWith(coding, '');
    expect(await stage.broker.curl(API)).toMatchObject({ code: 0, status: 200, body: '' });
  });

  test.for([1, 20])('gzip that is cut after %i bytes is not taken for whole', async (length) => {
    replyWith('gzip', gzipSync(randomBytes(100)).subarray(0, length));
    expect((await stage.broker.curl(`${API}/cut/${length}`)).status).toBe(502);
    expect(await entriesFor(`/cut/${length}`)).toMatchObject([{ error: 'upstream_failed' }]);
  });
});
