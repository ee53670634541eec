// Hosts as network namespaces, on a bridge in the namespace that main.ts made for the tests.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';

/** The test's own address, where the database, the bucket and the origin listen. */
export const HUB = '10.77.0.1';

const ip = (...args) => execFileSync('ip', args);
let hosts = 0;

export function openNetwork() {
  if (!process.env.OUTKEY_TEST_OWN_NETWORK) throw new Error('Run these with `npm run test:fleet`.');
  if (readFileSync('/proc/self/net/dev', 'utf8').includes('hub:')) return;
  ip('link', 'set', 'lo', 'up');
  ip('link', 'add', 'hub', 'address', '02:00:00:00:77:01', 'type', 'bridge');
  ip('address', 'add', `${HUB}/24`, 'dev', 'hub');
  ip('link', 'set', 'hub', 'up');
}

export async function addHost() {
  const holder = spawn('unshare', ['--net', 'sh', '-c', 'echo; read -r _']);
  await once(holder.stdout, 'data');
  const address = `10.77.0.${10 + ++hosts}`;
  const enter = ['nsenter', `--net=/proc/${holder.pid}/ns/net`];
  const inside = (command, input) => execFileSync(enter[0], [enter[1], ...command.split(' ')], { input });
  const cable = `host${holder.pid}`;
  ip('link', 'add', cable, 'type', 'veth', 'peer', 'name', 'eth0', 'netns', `${holder.pid}`);
  ip('link', 'set', cable, 'master', 'hub', 'up');
  ip('neighbour', 'flush', 'dev', 'hub');
  inside('ip -batch -', `link set lo up\naddress add ${address}/24 dev eth0\nlink set eth0 up\n`);
  return {
    address,
    /** Put before a command, it runs that on this host. */
    enter,
    /** Takes rules for nftables' output and input hooks. It replaces earlier ones. */
    filter({ output = '', input = '' } = {}) {
      const chain = (hook, rules) => `chain ${hook} { type filter hook ${hook} priority 0;\n${rules}\n}\n`;
      inside('nft -f -', `flush ruleset\ntable inet test {\n${chain('output', output)}${chain('input', input)}}\n`);
    },
    /** Brings a port on its loopback to ours. */
    async expose(port) {
      const relay = `net.createServer((a) => stream.pipeline(a, net.connect(${port}, '127.0.0.1'), a, () => {})).listen(${port}, '${address}', console.log)`;
      const inner = spawn(enter[0], [enter[1], process.execPath, '-e', relay]);
      const outer = createServer((near) => pipeline(near, connect(port, address), near, () => {})).listen(
        0,
        '127.0.0.1',
      );
      await Promise.all([once(inner.stdout, 'data'), once(outer, 'listening')]);
      return { url: `http://127.0.0.1:${outer.address().port}`, close: () => void (inner.kill(), outer.close()) };
    },
    close() {
      if (existsSync(`/proc/${holder.pid}`)) ip('link', 'delete', cable);
      holder.stdin.end();
    },
  };
}
