// Large bodies through `outkey broker`, which neither end holds whole.
import { spawn } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { createSecureServer } from 'node:http2';
import { createServer } from 'node:https';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { issueFor, listen, startProtocolStage } from './protocol-stage.ts';
import { growthDuring } from './worker.ts';

const HOSTS = { '1.1': 'h1.example.test', 2: 'h2.example.test' };
const BLOCK = randomBytes(2 ** 20);

/** Every block differs, so that one out of order shows. */
function* blocks(count, hash) {
  for (let index = 0; index < count; index++) {
    const block = Buffer.from(BLOCK);
    block.writeUInt32BE(index);
    hash.update(block);
    yield block;
  }
}

/** Stops now and then, for long enough that a broker which read on regardless would pile the body up. */
async function readSlowly(stream) {
  const hash = createHash('sha1');
  let untilPause = 0;
  for await (const chunk of stream) {
    hash.update(chunk);
    if ((untilPause -= chunk.length) > 0) continue;
    untilPause = 128 * BLOCK.length;
    await sleep(1500);
  }
  return hash.digest('hex');
}

/** Sends a body up and another down, on a host whose replies are scrubbed, with one version of HTTP on both sides. */
export async function transfer(mebibytes, version) {
  const host = HOSTS[version];
  const { ca, tls } = await issueFor(host);
  const [up, down] = [createHash('sha1'), createHash('sha1')];
  const received = {};
  const server = (version === '2' ? createSecureServer : createServer)(tls, async (request, response) => {
    if (request.method === 'GET') return response.end();
    received.up = await readSlowly(request);
    return Readable.from(blocks(mebibytes, down)).pipe(response);
  });
  const credentials = { api: { secret: 'key', inject: 'bearer' } };
  const rules = [{ allow: `https://${host}/**`, credential: 'api' }];
  const { broker, home, close } = await startProtocolStage(
    ca,
    { [host]: await listen(server) },
    { credentials, rules },
  );
  try {
    const flags = [`--http${version}`, `https://${host}/`];
    await broker.curl(...flags);
    const growth = await growthDuring(broker, async () => {
      const through = ['-q', '-s', '-x', broker.proxyUrl, '--cacert', broker.caFile];
      const curl = spawn('curl', [...through, '-T', '-', ...flags], { env: home.env });
      Readable.from(blocks(mebibytes, up)).pipe(curl.stdin.on('error', () => {}));
      received.down = await readSlowly(curl.stdout);
    });
    return { growth, received, sent: { up: up.digest('hex'), down: down.digest('hex') } };
  } finally {
    await close().finally(() => server.close());
  }
}
