// What ordinary programs expect of a Linux machine.
import { hash } from 'node:crypto';
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { runProgram } from '../../core/program.ts';
import { service } from '../clients/guest.ts';
import { npmRoutes, pipRoutes } from '../clients/registries.ts';
import { VMM, World } from '../support/world.ts';

const world = new World();
const API = 'https://api.example.test';
let id;
const sh = (script) => world.sh(id, script);

beforeAll(async () => {
  await world.open();
  id = await world.create();
});
afterAll(() => world.close());

test.for([
  [
    'G1: the limit on open files can be raised',
    'ulimit -Sn 1048576; sudo sh -c "ulimit -Sn; ulimit -Hn"',
    '65536\n1048576',
  ],
  [
    'G2: sudo keeps placeholders',
    '[ "$(sudo printenv API_KEY)" = "$API_KEY" ]; sudo printenv HOME USER',
    '/root\nroot',
  ],
  ['G3: python is there', 'python -V | cut -d. -f1', 'Python 3'],
  ['G3: git can commit', 'git init -q r; git -C r commit -q --allow-empty -m x; git -C r log --format=%s', 'x'],
  ['names under localhost are local', 'getent ahostsv4 app.localhost $(hostname) | cut -d" " -f1 | uniq', '127.0.0.1'],
  ['the usual locale sorts as it should', "printf 'B\\na\\n' | LC_ALL=en_US.UTF-8 sort", 'a\nB'],
  ['time zones are known', 'TZ=Asia/Tokyo date -d @0 +%H', '09'],
  [
    'system files are there',
    'touch /run/lock/x /dev/mqueue/x; wc -c </etc/machine-id; grep -c " / " /etc/mtab',
    '33\n1',
  ],
  ['devices load their modules', ': <>/dev/fuse; sudo ip tuntap add t0 mode tun; sudo losetup -f', '/dev/loop0'],
  ['watchers and databases have room', 'sysctl -n fs.inotify.max_user_watches vm.max_map_count', '524288\n1048576'],
  ['common tools are there', 'type -P file jq make mount nano patch rsync ssh unzip vim wget xz zip | wc -l', '13'],
  ['no host key is shared', 'find /etc/ssh -name "*_key"', ''],
])('%s', async ([, script, expected], { skip }) => {
  skip(VMM === 'gvisor' && /mqueue|sysctl/.test(script), 'gVisor has few sysctls, and its /dev/mqueue takes no files');
  expect(await sh(script)).toBe(expected);
});

test("V1: a fetch tool's guard accepts the address of a name, and the first release's still leads to the broker", async () => {
  const guard =
    "import ipaddress, socket; print(ipaddress.ip_address(socket.gethostbyname('api.example.test')).is_global)";
  expect(await sh(`python -c "${guard}"`)).toBe('True');
  expect(await sh(`curl -sS --resolve api.example.test:443:198.18.0.2 ${API}/v1/old`)).toBe('ok');
});

test('G4: a command that is killed for want of memory is told so, and the next failure is not', async () => {
  const grab = '[b"x" * (50 << 20) for _ in range(20)]';
  expect(await world.home.run(['exec', id, '--', 'python', '-c', grab])).toMatchObject({
    code: 137,
    stderr: expect.stringMatching(/ran out of memory.*--memory/),
  });
  expect(await world.home.run(['exec', id, '--', 'sh', '-c', 'kill -9 $$'])).toMatchObject({ code: 137, stderr: '' });
});

async function aptRoutes() {
  const cwd = join(world.home.root, 'deb');
  const control = 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n';
  mkdirSync(join(cwd, 'tree/DEBIAN'), { recursive: true, mode: 0o755 });
  world.home.write('deb/tree/DEBIAN/control', control);
  world.home.write('deb/tree/etc/greeting', 'hello\n');
  await runProgram('dpkg-deb', ['--build', 'tree', 'greet.deb'], { cwd });
  const deb = readFileSync(join(cwd, 'greet.deb'));
  const index = Buffer.from(
    `${control}Filename: pool/greet.deb\nSize: ${deb.length}\nSHA256: ${hash('sha256', deb)}\n`,
  );
  const path = 'main/binary-amd64/Packages';
  const release = `Date: ${new Date(0).toUTCString()}\nSHA256:\n ${hash('sha256', index)} ${index.length} ${path}\n`;
  return {
    'GET /pool/greet.deb': deb,
    [`GET /dists/test/${path}`]: index,
    'GET /dists/test/Release': Buffer.from(release),
  };
}

test('G3: apt-get, npm and pip install for the whole guest without sudo, under their presets', async () => {
  const routes = { ...(await npmRoutes(world.home, API)), ...(await pipRoutes(world.home)), ...(await aptRoutes()) };
  world.origin.handler = service({}, routes);
  const use = [
    { preset: 'apt', url: API },
    { preset: 'npm', url: API },
    { preset: 'pip', url: `${API}/simple`, files: `${API}/files` },
  ];
  const script = `echo 'deb [trusted=yes] ${API} test main' | sudo tee /etc/apt/sources.list >&2
    apt-get install --yes greet >&2; cat /etc/greeting
    npm install --global --registry ${API} @acme/greet >&2; node /usr/local/lib/node_modules/@acme/greet
    pip install --index-url ${API}/simple greet >&2; sudo python -m greet`;
  const installer = await world.create({ policy: { text: stringify({ version: 1, name: 'installs', use }) } });
  expect(await world.sh(installer, script, { timeoutSeconds: 170 })).toBe('hello\nhello\nhello');
});
