// What only a real guest shows: its resolver, its routes and its own clients.
import { createServer as createSecureServer } from 'node:https';
import { createServer } from 'node:net';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { issueFor, listen } from '../support/protocol-stage.ts';
import { POLICY, World } from '../support/world.ts';

const world = new World();
let servers, id, pinnedCa;

beforeAll(async () => {
  const { ca, tls } = await issueFor('pinned.example.test');
  pinnedCa = ca;
  const greeter = (name) => createServer((socket) => socket.on('error', () => {}).end(`${name}\n`));
  servers = [greeter('first'), greeter('second'), createSecureServer(tls, (_, response) => response.end('pinned'))];
  const [first, second, pinned] = await Promise.all(servers.map(listen));
  await world.open({
    upstream: { hosts: { 'first.example.test': first, 'second.example.test': second, 'pinned.example.test': pinned } },
  });
  const text = `${POLICY}tcp: [first.example.test:5432, second.example.test:5432]\npassthrough: pinned.example.test\n`;
  id = await world.create({ policy: { text } });
});
afterAll(() => world.close().finally(() => servers.forEach((server) => server.close())));

test('curl gets HTTP/2', async () => {
  expect(await world.sh(id, 'curl -sS -w " %{http_version}" https://api.example.test/v1/me')).toBe('ok 2');
});

test('raw TCP hosts on one port are told apart by their addresses', async () => {
  expect(await world.sh(id, 'cat </dev/tcp/first.example.test/5432; cat </dev/tcp/SECOND.example.test/5432')).toBe(
    'first\nsecond',
  );
  expect(await world.sh(id, 'exec 3<>/dev/tcp/third.example.test/5432; printf "\\0" >&3; cat <&3 || true')).toBe('');
  const entries = (await world.home.auditEntries()).filter(({ port }) => port === 5432);
  expect(entries.map(({ host, verdict }) => `${host} ${verdict}`)).toEqual([
    'first.example.test allow',
    'second.example.test allow',
    'null deny',
  ]);
});

test('T3: a client that trusts only its own root reaches a pass-through host', async () => {
  expect(
    await world.sh(id, 'cat >root.pem; curl -sS --capath /none --cacert root.pem https://pinned.example.test/', {
      stdin: pinnedCa,
    }),
  ).toBe('pinned');
});

test('QUIC fails at once, since UDP is refused', async () => {
  const { stderr } = await world.exec(id, ['bash', '-c', 'exec 3<>/dev/udp/api.example.test/443; echo >&3; cat <&3']);
  expect(stderr).toContain('Connection refused');
});
