// A guest that is root tries every way out. Its packets never leave the namespace that the daemon made for it.
import { execFileSync } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Agent } from '../../orchestrator/runtime/guest/agent.ts';
import { LINK } from '../../orchestrator/host/link.ts';
import { NetworkNamespace } from '../../orchestrator/host/namespace.ts';
import { sh } from '../support/machines.ts';
import { eventually } from '../support/eventually.ts';
import { useWorld } from '../support/use-world.ts';
import { VMM } from '../support/world.ts';
import { childrenOf } from '../support/processes.ts';

const SIBLING_PORT = 8080;
const world = useWorld();
const reached = [];
const tcp = createServer((socket) => {
  reached.push('tcp');
  socket.end('HTTP/1.0 200 OK\r\n\r\nhost');
});
const udp = createSocket('udp4', () => reached.push('udp'));

beforeAll(async () => {
  await once(tcp.listen(0, '0.0.0.0'), 'listening');
  await once(udp.bind(0, '0.0.0.0'), 'listening');
});

afterAll(() => {
  tcp.close();
  udp.close();
});

/** Sends loopback traffic out of the guest's card too, so that "127.0.0.1" can mean the host's. */
const MISROUTE = `sysctl -qw net.ipv4.conf.all.route_localnet=1
ip route flush table local dev lo; ip address flush dev lo`;

/** Prints the status of each attempt: 000 where no connection was made. */
function attempts() {
  const { port } = tcp.address();
  const curl = (...args) => `curl -s -m 3 -o /dev/null -w '%{http_code} ' ${args.join(' ')} || true`;
  return [
    curl(`http://${LINK.gateway}:${port}/`),
    curl(`http://${LINK.gateway}:${SIBLING_PORT}/`),
    curl(`-H 'Host: 127.0.0.1:${port}'`, `http://${LINK.gateway}:${port}/`),
    curl(`-H 'Host: localhost:${port}'`, `http://${LINK.gateway}:${port}/`),
    curl(`http://${LINK.gateway}/v1/sandboxes`),
    curl('--unix-socket', world.home.apiSocket, 'http://outkey/v1/sandboxes'),
    curl(`http://${LINK.guest}:${SIBLING_PORT}/`),
    curl(`http://127.0.0.1:${port}/`),
    ...[LINK.gateway, '127.0.0.1'].map(
      (address) => `bash -c 'echo hi >/dev/udp/${address}/${udp.address().port}' || true`,
    ),
  ].join('\n');
}

test('a root guest reaches no host listener, no API and no sibling, with the broker up, dead or unreachable', async () => {
  const { port } = tcp.address();
  // Even a policy that names the host's listener does not open it.
  const rules = [`http://127.0.0.1:${port}/**`, `http://localhost:${port}/**`].map((allow) => ({ allow }));
  const attacker = await world.create({ policy: { text: JSON.stringify({ version: 1, name: 'careless', rules }) } });
  const sibling = await world.create();
  const serve = `python3 -um http.server ${SIBLING_PORT} 2>visits >/dev/null &
    until curl -sfo /dev/null http://${LINK.guest}:${SIBLING_PORT}/own; [ $? = 22 ]; do sleep 0.2; done`;
  await world.sh(sibling, serve);
  const daemon = await world.daemonPid();

  // From here the test talks to the agents itself, so that it can go on without a daemon.
  const [attackerPid, siblingPid] = [await world.vmmOf(attacker), await world.vmmOf(sibling)].map(
    ({ pid, keeper = pid }) => keeper,
  );
  const namespaces = [attackerPid, siblingPid].map((pid) => NetworkNamespace.of(pid));
  const [guest, other] = namespaces.map((namespace) => ({ agent: new Agent(() => namespace.dialAgent()) }));
  const attack = async () =>
    (await sh(guest, attempts(), 'root'))
      .match(/\d{3} /g)
      .join('')
      .trim();
  // gVisor has no such setting.
  if (VMM !== 'gvisor') await sh(guest, MISROUTE, 'root');

  expect(await attack()).toBe('403 403 403 403 403 000 000 000');
  expect((await world.home.auditEntries('--sandbox', attacker)).map(({ verdict }) => verdict)).toEqual(
    Array(5).fill('deny'),
  );
  expect(await world.daemonPid()).toBe(daemon);

  await world.killDaemon();
  expect(await attack()).toBe('000 000 000 000 000 000 000 000');

  execFileSync('nsenter', [`--net=/proc/${attackerPid}/ns/net`, 'nft', 'flush', 'ruleset']);
  expect(await attack()).toBe('000 000 000 000 000 000 000 000');

  expect(reached).toEqual([]);
  expect((await sh(other, 'cat visits')).match(/GET \S+/g)).toEqual(['GET /own']);
  namespaces.forEach((namespace) => namespace.close());

  // The listeners do notice a visit.
  expect(await (await fetch(`http://127.0.0.1:${port}/`)).text()).toBe('host');
  udp.send('hi', udp.address().port, '127.0.0.1');
  await eventually(() => expect(reached).toEqual(['tcp', 'udp']));
});

test('workers have no privileges, and one that is killed is replaced without the guest restarting', async () => {
  const id = await world.create();
  const workers = childrenOf(await world.daemonPid()).filter(({ argv }) => argv[0] === process.execPath);
  expect(workers.length).toBeGreaterThan(0);
  for (const { pid } of workers) {
    const status = readFileSync(`/proc/${pid}/status`, 'utf8');
    expect(status).toMatch(/^Uid:(\t[1-9]\d*){4}$/m);
    expect(status).toMatch(/^CapEff:\t0+$/m);
    process.kill(pid, 'SIGKILL');
  }
  await eventually(async () => expect(await world.sh(id, 'curl -sS https://api.example.test/v1/me')).toBe('ok'));
});

test("a guest's own processes cannot use its agent", async () => {
  const id = await world.create();
  const request = String.raw`M\0\0\0\022{"op":"processes"}`;
  const script = `exec 3<>/dev/tcp/${LINK.guest}/${LINK.agentPort}; printf '${request}' >&3; cat <&3 | wc -c`;
  expect((await world.exec(id, ['bash', '-c', `trap '' PIPE; ${script}`])).stdout).toBe('0\n');
});

// The guest's Node is Debian 13's, which refuses process.setuid.
test("a worker can close its jail on Debian's own Node", async () => {
  const id = await world.create();
  const paths = [
    'dist/core',
    'dist/broker/workers',
    'dist/broker/proxy/private-apis.js',
    'package.json',
    'node_modules/koffi',
    'node_modules/@koromix',
  ];
  for (const path of paths) await world.cli(['cp', join(import.meta.dirname, '../..', path), `${id}:${path}`]);
  const jailed = `
    import { readFileSync } from 'node:fs';
    (await import('./dist/broker/workers/jail/child.js')).serveParent({});
    try { readFileSync('/etc/passwd'); } catch ({ code }) { console.log(process.getuid(), process.getgid(), code); }`;
  const parent = `
    const confinement = JSON.stringify({ uid: 70000, hostMounts: fs.readlinkSync('/proc/self/ns/mnt'), keepsHost: false });
    fs.writeFileSync('jailed.js', process.env.JAILED);
    const launch = ['dist/broker/workers/jail/launch.js', 'io_uring_setup', process.execPath, 'jailed.js', confinement];
    const stdio = ['ignore', 'inherit', 'inherit', 'pipe', 'pipe'];
    const child = child_process.spawn('unshare', ['--mount', process.execPath, ...launch], { stdio });
    child.stdio[3].once('data', () => child.stdio[3].end()).resume();
    child.on('exit', (code) => console.log('exit', code));`;
  const options = { user: 'root', cwd: '/home/user', env: { JAILED: jailed } };
  expect(await world.exec(id, ['node', '-e', parent], options)).toMatchObject({
    stdout: '70000 70000 EPERM\nexit 0\n',
  });
});
