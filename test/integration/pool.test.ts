// The pool as the orchestrator uses it, with listeners on loopback in place of a sandbox's.
import { spawn } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { Resolver } from 'node:dns/promises';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectTls } from 'node:tls';
import dnsPacket from 'dns-packet';
import { pino } from 'pino';
import { afterEach, beforeEach, expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { Authority } from '../../broker/authority.ts';
import { SYNTHETIC_ADDRESS } from '../../broker/proxy/dns/answer.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { BrokerPool } from '../../broker/workers/pool.ts';
import { hostTime } from '../../core/fencing-deadline.ts';
import { loadConfig } from '../../core/config.ts';
import { type Database, openDatabase } from '../../core/database.ts';
import { Secret } from '../../core/secret.ts';
import { splitReply, talk } from '../support/broker.ts';
import { createTestHome, finish, type TestHome } from '../support/home.ts';
import { type Origin, startOrigin } from '../support/origin.ts';
import { KEY, PATIENTLY, policyWith, request } from '../support/stage.ts';

const NOTHING = parsePolicy('name: nothing', 'nothing.yaml');
const QUERY = dnsPacket.encode({ type: 'query', questions: [{ type: 'A', name: 'api.example.test' }] });

let origin: Origin;
let home: TestHome;
let database: Database;
let authority: Authority;
let pool: BrokerPool;
let workers: number[];

beforeEach(async () => {
  origin = await startOrigin();
  home = createTestHome({
    upstream: { hosts: { 'api.example.test': origin.address }, ca: 'o.pem' },
    broker: { workers: 1 },
  });
  home.write('o.pem', origin.ca);
  database = openDatabase(home);
  const config = loadConfig(home);
  authority = await Authority.open({ home, config, database });
  await authority.secrets.set({ tenant: 'default', name: 'key' }, new Secret(KEY));
  workers = [];
  const write = (line: string) => line.includes('worker started') && workers.push(JSON.parse(line).worker);
  pool = await BrokerPool.start({ home, config, authority, log: pino({}, { write }) });
});

afterEach(async () => {
  await pool.close();
  await database.destroy();
  await origin.close();
  home.remove();
});

async function attach(sandbox: string, tenant = 'default') {
  const ports = { tcp: 0, dns: 0 };
  const openSockets = async () => {
    const tcp = createServer().listen(ports.tcp, '127.0.0.1');
    const dns = createSocket('udp4').bind(ports.dns, '127.0.0.1');
    await Promise.all([once(tcp, 'listening'), once(dns, 'listening')]);
    Object.assign(ports, { tcp: tcp.address().port, dns: dns.address().port });
    return { tcp, dns };
  };
  await pool.attach({ sandbox, tenant, vmm: 'qemu', policy: NOTHING, openSockets });
  const url = `https://api.example.test:${ports.tcp}/`;
  await pool.setPolicy(sandbox, parsePolicy(stringify(policyWith([{ allow: url, credential: 'api' }])), 'p.yaml'));
  const ca = home.write(`${sandbox}.pem`, await authority.caCertificate(tenant));
  return {
    ports,
    async get(target = url) {
      const flags = ['-q', '-si', '--cacert', ca, '--resolve', `api.example.test:${ports.tcp}:127.0.0.1`];
      return splitReply((await finish(spawn('curl', [...flags, target], { env: home.env }))).stdout);
    },
    resolve(type: string) {
      const resolver = new Resolver();
      resolver.setServers([`127.0.0.1:${ports.dns}`]);
      return resolver.resolve('anything.example.test', type);
    },
  };
}

test('a transparent listener serves TLS by its SNI and plain HTTP by its Host', async () => {
  const sandbox = await attach('one');
  expect((await sandbox.get()).body).toBe('ok');
  expect(origin.requests[0].headers.authorization).toBe(`Bearer ${KEY}`);
  await sandbox.get(`http://api.example.test:${sandbox.ports.tcp}/`);
  await sandbox.get(`https://127.0.0.1:${sandbox.ports.tcp}/`);
  expect(await home.auditEntries('--sandbox', 'one')).toMatchObject([
    { tenant: 'default', vmm: 'qemu', scheme: 'https', status: 200, secret: 'key', secretVersion: 1 },
    { scheme: 'http', host: 'api.example.test', status: 403 },
    { scheme: 'https', host: '127.0.0.1', status: 403 },
  ]);
});

test('T6: SNI and Host must agree on a resumed session too', async () => {
  const port = (await attach('one')).ports.tcp;
  const ca = await authority.caCertificate('default');
  let session: Buffer | undefined;
  const call = async (host: string) => {
    const socket = connectTls({ host: '127.0.0.1', port, ca, servername: 'api.example.test', session });
    await once(
      socket.on('session', (ticket) => (session = ticket)),
      'secureConnect',
    );
    return [socket.isSessionReused(), splitReply(await talk(socket, request('GET /', `Host: ${host}`))).status];
  };
  expect(await call('api.example.test')).toEqual([false, 200]);
  expect(await call('api.example.test')).toEqual([true, 200]);
  expect(await call('other.example.test')).toEqual([true, 403]);
});

test('DNS gives every name the synthetic address, and nothing else', async () => {
  const sandbox = await attach('one');
  expect(await sandbox.resolve('A')).toEqual([SYNTHETIC_ADDRESS]);
  for (const type of ['AAAA', 'TXT', 'SRV'])
    await expect(sandbox.resolve(type)).rejects.toMatchObject({ code: 'ENODATA' });
});

test("malformed DNS, TLS and HTTP are each recorded, while a neighbour's requests go on in the same worker", async () => {
  const [noisy, quiet] = [await attach('noisy'), await attach('quiet')];
  const dns = createSocket('udp4');
  const send = (bytes) => talk(connect(noisy.ports.tcp, '127.0.0.1'), bytes);
  const smuggled = request('POST /', 'Content-Length: 4', 'Transfer-Encoding: chunked');
  const faults = [
    () =>
      new Promise((resolve) => dns.once('message', resolve).send(Buffer.alloc(40, 1), noisy.ports.dns, '127.0.0.1')),
    () => send('\x16\x03\x01\x00\x04junk'),
    () => send(smuggled),
    () => send(request('GET /', `X-Big: ${'a'.repeat(70_000)}`)),
  ];
  for (const fault of faults) expect((await Promise.all([quiet.get(), fault()]))[0].body).toBe('ok');
  dns.close();
  expect(await home.auditEntries('--sandbox', 'noisy')).toMatchObject([
    { error: 'malformed_request', port: 53 },
    { error: 'handshake_failed' },
    { error: 'malformed_request', status: 400 },
    { error: 'request_too_large' },
  ]);
  expect(workers).toHaveLength(1);
});

test('each sandbox has its own policy, and each tenant its own secrets and CA', async () => {
  const [one, two, guest] = [await attach('one'), await attach('two'), await attach('guest', 'other')];
  await pool.setPolicy('two', NOTHING);
  expect([(await one.get()).status, (await two.get()).status]).toEqual([200, 403]);
  expect((await guest.get()).body).toContain('missing_secret');
  expect(await authority.caCertificate('other')).not.toBe(await authority.caCertificate('default'));
  expect((await home.auditEntries()).map(({ sandbox }) => sandbox)).toEqual(['one', 'two']);
});

test("nothing that a sandbox sends makes it another: not that one's name, placeholder or TLS session", async () => {
  const [one, two] = [await attach('one'), await attach('two')];
  const allow = `https://api.example.test:${two.ports.tcp}/`;
  await pool.setPolicy('one', parsePolicy(stringify(policyWith([{ allow, credential: 'api' }])), 'p.yaml'));
  await pool.setPolicy('two', NOTHING);
  const ca = await authority.caCertificate('default');
  const { key } = await authority.secrets.placeholders('default');
  const claims = [
    `Authorization: Bearer ${key}`,
    `Proxy-Authorization: Basic ${btoa('one:one')}`,
    'X-Outkey-Sandbox: one',
  ];
  let session: Buffer | undefined;
  for (const { ports } of [one, two]) {
    const socket = connectTls({ host: '127.0.0.1', port: ports.tcp, ca, servername: 'api.example.test', session });
    socket.on('session', (ticket) => (session = ticket));
    await talk(socket, request('GET /', ...claims, `Host: api.example.test:${two.ports.tcp}`));
  }
  expect((await home.auditEntries()).at(-1)).toMatchObject({ sandbox: 'two', error: 'no_matching_rule' });
  expect(origin.requests).toEqual([]);
});

test('when its lease ends, a worker cuts what is under way and sends nothing until it is renewed', async () => {
  const sandbox = await attach('one');
  const raw = { name: 'raw', passthrough: [`api.example.test:${sandbox.ports.tcp}`] };
  const arrived = new Promise((resolve) => (origin.handler = resolve));
  const pending = sandbox.get();
  await arrived;
  origin.handler = (_, response) => response.end('ok');
  await pool.serveUntil(hostTime());
  expect((await pending).head).toBe('');
  expect(await sandbox.get()).toMatchObject({ status: 503, body: expect.stringContaining('lost touch') });
  expect(origin.requests).toHaveLength(1);

  await pool.serveUntil(hostTime() + 3_600_000);
  expect((await sandbox.get()).body).toBe('ok');

  await pool.serveUntil(hostTime());
  await pool.setPolicy('one', parsePolicy(stringify(raw), 'raw.yaml'));
  // A successor starts with the same deadline.
  process.kill(workers[0], 'SIGKILL');
  const errors = async () => (await sandbox.get(), (await home.auditEntries()).map(({ error }) => error));
  await expect
    .poll(async () => (await errors()).filter((error) => error === 'unavailable').length, PATIENTLY)
    .toBeGreaterThan(1);
  expect((await home.auditEntries()).filter(({ scheme }) => scheme === 'tls')).toEqual([]);
});

test.runIf(process.getuid() === 0)("a worker has no privileges, and none of its parent's environment", () => {
  const status = readFileSync(`/proc/${workers[0]}/status`, 'utf8');
  expect(status).toMatch(/^Uid:(\t[1-9]\d*)\1{3}\nGid:\1{4}$/m);
  expect(status).toMatch(/^Groups:\s*$/m);
  expect(status).toMatch(/^CapPrm:\t0+$/m);
  expect(readFileSync(`/proc/${workers[0]}/environ`, 'utf8')).not.toMatch(/AWS_|PATH=|HOME=/);
});

test('a dead worker is replaced, and its sandboxes are served again', async () => {
  const sandbox = await attach('one');
  process.kill(workers[0], 'SIGKILL');
  await expect.poll(async () => (await sandbox.get()).status, PATIENTLY).toBe(200);
  await expect.poll(() => sandbox.resolve('A'), PATIENTLY).toEqual([SYNTHETIC_ADDRESS]);
  expect(workers).toHaveLength(2);
});

test('while a dead worker is replaced, connections and DNS queries wait for its successor', async () => {
  const sandbox = await attach('one');
  process.kill(workers[0], 'SIGKILL');
  while (existsSync(`/proc/${workers[0]}`)) await sleep(1);
  const dns = createSocket('udp4');
  onTestFinished(() => void dns.close());
  dns.connect(sandbox.ports.dns, '127.0.0.1', () => dns.send(QUERY));
  const [[answer], { status }] = await Promise.all([once(dns, 'message'), sandbox.get()]);
  expect([dnsPacket.decode(answer).answers[0].data, status]).toEqual([SYNTHETIC_ADDRESS, 200]);
});

test('a sandbox is busy while a request waits for a reply or for approval, and not for an idle connection', async () => {
  const sandbox = await attach('one');
  const ca = await authority.caCertificate('default');
  const socket = connectTls({ host: '127.0.0.1', port: sandbox.ports.tcp, ca, servername: 'api.example.test' });
  onTestFinished(() => void socket.destroy());
  const get = () => socket.write('GET / HTTP/1.1\r\nHost: api.example.test\r\n\r\n');
  const arrived = new Promise((resolve) => (origin.handler = (_, response) => resolve(response)));
  get();
  const response = await arrived;
  expect(await pool.isBusy('one')).toBe(true);
  response.end('ok');
  await once(socket, 'data');
  await expect.poll(() => pool.isBusy('one'), PATIENTLY).toBe(false);

  const asking = { name: 'asking', rules: [{ ask: `https://api.example.test:${sandbox.ports.tcp}/` }] };
  await pool.setPolicy('one', parsePolicy(stringify(asking), 'asking.yaml'));
  get();
  await expect.poll(() => authority.approvals.pending({ tenant: 'default' }), PATIENTLY).toHaveLength(1);
  expect(await pool.isBusy('one')).toBe(true);
});

test("one tenant's overlays that cannot be loaded keep no other's from taking effect", async () => {
  const [, sandbox] = [await attach('guest', 'other'), await attach('one')];
  const load = authority.overrides.load.bind(authority.overrides);
  authority.overrides.load = (tenant) => (tenant === 'other' ? Promise.reject(new Error('damaged')) : load(tenant));
  await home.run([
    'guardrails',
    home.write('rails.yaml', { rules: [{ deny: `https://api.example.test:${sandbox.ports.tcp}/` }] }),
  ]);
  await expect(pool.refresh()).rejects.toThrow('damaged');
  expect((await sandbox.get()).status).toBe(403);
});

test('detach cuts a request in flight, records its end and closes the listener', async () => {
  const sandbox = await attach('one');
  const arrived = new Promise((resolve) => (origin.handler = resolve));
  const pending = sandbox.get();
  await arrived;
  expect(await home.auditEntries()).toMatchObject([{ secret: 'key', status: null }]);
  await Promise.all([pool.detach('one'), pool.detach('one')]);
  expect(await home.auditEntries()).toMatchObject([{ verdict: 'allow', status: null, error: 'connection_closed' }]);
  expect((await pending).head).toBe('');
  await expect(once(connect(sandbox.ports.tcp, '127.0.0.1'), 'connect')).rejects.toThrow('ECONNREFUSED');
  await pool.detach('one');
});

test('detach ends a worker that hangs, and the other sandboxes move to its successor', async () => {
  const [, other] = [await attach('one'), await attach('other')];
  process.kill(workers[0], 'SIGSTOP');
  await pool.detach('one');
  await expect.poll(async () => (await other.get()).status, PATIENTLY).toBe(200);
});

test('a failed attach leaves the name free', async () => {
  const openSockets = () => Promise.reject(new Error('no namespace'));
  const failing = pool.attach({ sandbox: 'one', tenant: 'default', vmm: 'qemu', policy: NOTHING, openSockets });
  await expect(failing).rejects.toThrow('no namespace');
  expect((await (await attach('one')).get()).status).toBe(200);
  await expect(attach('one')).rejects.toMatchObject({ code: 'conflict' });
});
