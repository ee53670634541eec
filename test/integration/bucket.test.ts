// Objects and the audit log's archive, on a real S3 server behind a relay that can fail.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { appendFileSync, copyFileSync, existsSync, readFileSync, utimesSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { Readable } from 'node:stream';
import { CopyObjectCommand, DeleteObjectCommand } from '@aws-sdk/client-s3';
import { sql } from 'kysely';
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { parse } from 'yaml';
import { fileOf } from '../../broker/audit/files.ts';
import { chainsOf, verify } from '../../broker/audit/sign/verify.ts';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { openWriter } from '../support/audit-records.ts';
import { createTestHome } from '../support/home.ts';
import { S3_ENVIRONMENT, startS3 } from '../support/s3.ts';
import { usePostgres } from '../support/use-postgres.ts';

const MIB = 1024 * 1024;

describe('with a bucket', () => {
  const server = usePostgres();
  let s3, relay, fault, bucket, a, b;

  beforeAll(async () => {
    Object.assign(process.env, S3_ENVIRONMENT);
    s3 = await startS3();
    relay = createServer((incoming, response) => {
      const { method, url: path, headers } = incoming;
      const fate = fault(incoming);
      if (fate === 'fail') return void incoming.resume().on('end', () => response.writeHead(503).end());
      if (fate === 'deny') return void response.writeHead(403).end('<Error><Code>AccessDenied</Code></Error>');
      const pass = (answer) => {
        response.writeHead(answer.statusCode, answer.headers);
        if (fate === 'cut')
          answer.once('data', (bytes) => response.write(bytes, () => response.destroy()) + answer.destroy());
        else if (fate instanceof Promise) void fate.then(() => answer.pipe(response));
        else answer.pipe(response);
      };
      incoming.pipe(
        request({ host: '127.0.0.1', port: s3.port, method, path, headers }, pass).on('error', () =>
          response.destroy(),
        ),
      );
    }).listen(0, '127.0.0.1');
    await once(relay, 'listening');
  });
  afterAll(() => (relay.close(), s3.stop()));

  beforeEach(async () => {
    fault = () => {};
    bucket = await s3.createBucket();
    const endpoint = `http://127.0.0.1:${relay.address().port}`;
    const fleet = { database: await server.postgres.createDatabase(), bucket, endpoint, discardSeconds: 0 };
    async function join(first) {
      const home = createTestHome({ fleet });
      if (first) copyFileSync(first.home.masterKey, home.masterKey);
      const config = loadConfig(home);
      const database = openDatabase(home, config.fleet);
      onTestFinished(() => database.destroy().then(home.remove));
      const authority = await Authority.open({ home, config, database });
      await authority.auditService.chains.keys();
      return { home, database, authority, objects: authority.objects, chains: authority.auditService.chains };
    }
    a = await join();
    b = await join(a);
  });

  const chunksOf = (count) =>
    Array.from({ length: count }, (_, at) => ({
      file: 'f',
      size: count * MIB,
      offset: at * MIB,
      data: randomBytes(MIB),
    }));
  const put = (name, chunks, claim = async () => true) => a.objects.put(name, { chunks, bytes: 0 }, claim);
  const bytesOf = (chunks) => Buffer.concat(chunks.map(({ data }) => data));
  const get = async (name) => bytesOf(await Readable.from(b.objects.get(name)).toArray());
  const sweep = async () => {
    while (await a.objects.sweep());
    return s3.keysIn(bucket);
  };

  test('a large object goes in parts, each tried again, and a download that breaks off goes on', async () => {
    const chunks = chunksOf(20);
    const parts = [];
    fault = ({ url }) => {
      const [, part] = /partNumber=(\d+)/.exec(url) ?? [];
      return part && parts.push(part) && parts.indexOf(part) === parts.length - 1 && 'fail';
    };
    await put('t/large', chunks);
    expect(new Set(parts.filter((part, at) => parts.indexOf(part) < at))).toEqual(new Set(['1', '2', '3']));
    const ranges = [];
    fault = ({ headers }) => ranges.push(headers.range) < 7 && 'cut';
    expect((await get('t/large')).equals(bytesOf(chunks))).toBe(true);
    expect(ranges).toEqual([undefined, ...Array(6).fill(expect.stringMatching(/^bytes=\d+-$/))]);
  });

  test("no download waits for another's connection", async () => {
    const count = 60;
    const data = Buffer.from('small');
    await put('t/small', [{ file: 'f', size: data.length, offset: 0, data }]);
    const calls = new Set();
    let release;
    const allArrived = new Promise((resolve) => (release = resolve));
    fault = ({ headers }) => (calls.add(headers['amz-sdk-invocation-id']).size === count && release(), allArrived);
    expect(await Promise.all(Array.from({ length: count }, () => get('t/small')))).toEqual(Array(count).fill(data));
  });

  test('a refused download says that AWS hides a missing object so', async () => {
    fault = () => 'deny';
    await expect(get('t/any')).rejects.toMatchObject({ status: 503, fix: expect.stringContaining('s3:ListBucket') });
  });

  test('a failed upload is not claimed, and an object that nobody claims is deleted when it is due', async () => {
    const claim = vi.fn(async () => false);
    fault = () => 'fail';
    await expect(put('t/failed', chunksOf(1), claim)).rejects.toMatchObject({ status: 503 });
    expect(claim).not.toHaveBeenCalled();
    fault = () => {};
    await Promise.all([put('t/unwanted', chunksOf(1), claim), put('t/wanted', chunksOf(1))]);
    expect(await sweep()).toEqual(['t/unwanted', 't/wanted']);
    await sql`update discarded_objects set due = ${new Date().toISOString()}`.execute(a.database);
    expect(await sweep()).toEqual(['t/wanted']);
  });

  test('by default, an object that was discarded stays for seven days', async () => {
    const { discardSeconds: _, ...fleet } = parse(readFileSync(a.home.config, 'utf8')).fleet;
    a.home.write('config.yaml', { fleet });
    const { objects } = await Authority.open({ home: a.home, config: loadConfig(a.home), database: a.database });
    await objects.discard(a.database, ['t/kept']);
    const [{ due }] = await a.database.selectFrom('discarded_objects').selectAll().execute();
    expect((Date.parse(due) - Date.now()) / 86_400_000).toBeCloseTo(7, 1);
  });

  test('an object that was swapped or deleted is refused by name', async () => {
    await Promise.all([put('t/one', chunksOf(1)), put('t/two', chunksOf(1))]);
    await s3.client.send(new CopyObjectCommand({ Bucket: bucket, Key: 't/two', CopySource: `${bucket}/t/one` }));
    await s3.client.send(new DeleteObjectCommand({ Bucket: bucket, Key: 't/one' }));
    for (const name of ['t/one', 't/two'])
      await expect(get(name)).rejects.toMatchObject({ code: 'corrupt_data', message: expect.stringContaining(name) });
  });

  test('a chain reaches another home in segments, verifies there at every stage, and is retired everywhere', async () => {
    const id = await a.chains.register();
    const [original, copy] = [a, b].map(({ home }) => fileOf(home.audit, id.chain));
    const writer = openWriter(a.home.audit, id.chain);
    const write = () => writer.append({ tenant: 'default' }, { type: 'dns', requestId: 'r', host: 'h' });
    async function verified() {
      const { files, registered } = await b.chains.list();
      const { records, problems, notices } = await verify(
        chainsOf(b.home.audit, registered, files),
        (await b.chains.keys()).publicKey,
      );
      return [records, ...[...problems, ...notices].map(({ message }) => message)];
    }
    expect(await verified()).toEqual([0]);
    write();
    await a.chains.archive();
    write();
    await Promise.all([a.chains.archive(), a.chains.archive()]);
    expect(await Promise.all([verified(), verified()])).toEqual(
      Array(2).fill([2, expect.stringContaining('None of its 2 record(s) is signed')]),
    );

    write();
    await a.chains.sign(id, writer.close(), 'closed');
    expect(await verified()).toContainEqual(expect.stringContaining('only on the node that wrote them'));
    await a.chains.archive();
    expect([await verified(), readFileSync(copy, 'utf8')]).toEqual([[3], readFileSync(original, 'utf8')]);

    for (const file of [original, copy]) utimesSync(file, 0, 0);
    const kept = await sweep();
    expect(await b.chains.retire(Date.now() + 60_000, async () => true)).toEqual([]);
    await a.chains.gather();
    expect([existsSync(original), (await sweep()).length]).toEqual([false, kept.length - 1]);
    expect(await verified()).toEqual([0, expect.stringContaining('deleted by retention')]);
  });

  test('a line that is still being written stays behind', async () => {
    const { chain } = await a.chains.register();
    appendFileSync(fileOf(a.home.audit, chain), 'whole\nto');
    await a.chains.archive();
    await b.chains.gather();
    expect(readFileSync(fileOf(b.home.audit, chain), 'utf8')).toBe('whole\n');
  });

  test('each home keeps an intermediate CA of its own, under the one root', async () => {
    const issuer = async ({ home }) => {
      const config = loadConfig(home);
      const database = openDatabase(home, config.fleet);
      const authority = await Authority.open({ home, config, database });
      return (await authority.certificateAuthorities.issuer({ tenant: 't' }).finally(() => database.destroy())).cert;
    };
    const first = [await issuer(a), await issuer(b)];
    expect([await issuer(a), await issuer(b)]).toEqual(first);
    expect(first[0]).not.toBe(first[1]);
  });
});
