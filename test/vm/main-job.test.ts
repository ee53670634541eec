// A guest calls an API with a key that it never holds.
import { statSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { resumeOverSpare } from '../support/spare.ts';
import { useWorld } from '../support/use-world.ts';
import { POLICY, VMM } from '../support/world.ts';

// Nothing listens on the discard port of loopback.
const world = useWorld({ pool: { size: 2 }, upstream: { hosts: { 'down.example.test': '127.0.0.1:9' } } });
const ISOLATION = { qemu: 'emulation', gvisor: 'software', firecracker: 'hardware' }[VMM];
const ME = 'https://api.example.test/v1/me';
const lastRequest = () => world.origin.requests.at(-1);

describe('outkey run', () => {
  test('gives the API the real key, the guest a placeholder, and the log an entry', async () => {
    const script = `printenv API_KEY; curl -sS ${ME}?page=private`;
    const { code, stdout, stderr } = await world.home.run(['run', '--policy', world.policy, '--', 'sh', '-c', script]);

    expect(code).toBe(0);
    expect(stdout).toMatch(/^sk_live_\w{32}\nok$/);
    expect(stdout).not.toContain(world.secret);
    expect(stderr.includes('no hardware boundary')).toBe(VMM === 'qemu');
    expect(lastRequest().headers.authorization).toBe(`Bearer ${world.secret}`);
    const entry = (await world.home.auditEntries()).at(-1);
    expect(entry).toMatchObject({
      method: 'GET',
      host: 'api.example.test',
      verdict: 'allow',
      secret: 'api-key',
      status: 200,
      vmm: VMM,
    });
    expect(JSON.stringify(entry)).not.toContain('private');
    expect(await world.list()).toEqual([]);
  });

  test('tells the guest why a call was refused, under the id that the log has', async () => {
    const before = world.origin.requests.length;
    const refusal = JSON.parse(await world.cli(['run', '--policy', 'agent', '--', 'curl', '-sS', '-X', 'DELETE', ME]));

    expect(refusal).toMatchObject({ rule: null, reason: expect.stringContaining(`DELETE ${ME}`) });
    expect((await world.home.auditEntries()).filter(({ requestId }) => requestId === refusal.requestId)).toMatchObject([
      { verdict: 'deny', status: 403 },
    ]);
    expect(world.origin.requests).toHaveLength(before);
  });

  test('refuses everything without a policy', async () => {
    expect(await world.cli(['run', '--', 'curl', '-so/dev/null', '-w%{http_code}', ME])).toBe('403');
  });

  test.for([
    ['a missing secret', POLICY.replace('api-key', 'other-key'), /not set: other-key.*outkey secret set other-key/s],
    ['a faulty policy', POLICY.replace('credential: api', 'credentail: api'), /bad\.yaml:7.*credential/s],
  ])('names %s before a VM starts', async ([, text, complaint]) => {
    const result = await world.home.run(['run', '--policy', world.home.write('bad.yaml', text), '--', 'true']);
    expect(result).toMatchObject({ code: 125, stdout: '', stderr: expect.stringMatching(complaint) });
    expect(await world.list()).toEqual([]);
  });
});

describe('a guest', () => {
  test('T1, H10: needs no proxy variables and no -k, for Python 3.13, Node, OpenSSL or sudo', async () => {
    const id = await world.create();
    expect(await world.sh(id, 'env')).not.toMatch(/proxy/i);
    expect(await world.sh(id, 'python3 -V')).toMatch(/^Python 3\.13/);
    const clients = [
      `python3 -c 'import urllib.request as r; print(r.urlopen("${ME}").read().decode())'`,
      `node -e 'fetch("${ME}").then((r) => r.text()).then(console.log)'`,
      `sudo env -i curl -sS ${ME}`,
    ];
    for (const client of clients) expect(await world.sh(id, client)).toBe('ok');
    const handshake = await world.sh(
      id,
      'openssl s_client -connect api.example.test:443 -x509_strict -verify_return_error </dev/null',
    );
    expect(handshake).toContain('Verify return code: 0 (ok)');
    const allowed = (await world.home.auditEntries('--sandbox', id)).filter(({ verdict }) => verdict === 'allow');
    expect(allowed).toHaveLength(clients.length);
  });

  test('is told why an origin cannot be reached', async () => {
    const id = await world.create({
      policy: { text: 'version: 1\nname: p\nrules: [{ allow: "https://down.example.test/**" }]' },
    });
    expect(await world.sh(id, 'curl -sS -w%{http_code} https://down.example.test/')).toMatch(
      /down\.example\.test.*refused.*502$/is,
    );
  });

  test('streams 8 MiB up and down intact', async ({ onTestFinished }) => {
    const { handler } = world.origin;
    onTestFinished(() => void (world.origin.handler = handler));
    world.origin.handler = ({ body }, response) => response.end(body);
    const id = await world.create();
    const script = `head -c 8M /dev/urandom >sent; curl -sS --data-binary @sent ${ME} | cmp - sent && echo same`;
    expect(await world.sh(id, script)).toBe('same');
  });

  test('follows its named policy when that is applied again, and keeps a copy of a file', async ({
    onTestFinished,
  }) => {
    onTestFinished(() => world.cli(['policy', 'apply', world.policy]));
    const [named, copied] = [await world.create(), await world.cli(['create', '--policy', world.policy])];
    await world.cli(['policy', 'apply', world.home.write('narrow.yaml', POLICY.replace('GET,POST', 'POST'))]);
    const status = (id) => world.sh(id, `curl -so/dev/null -w%{http_code} ${ME}`);
    expect([await status(named), await status(copied)]).toEqual(['403', '200']);
  });

  test('still runs commands when its secret is gone', async ({ onTestFinished }) => {
    const id = await world.create();
    onTestFinished(() => world.cli(['secret', 'set', 'api-key'], world.secret));
    await world.cli(['secret', 'rm', 'api-key']);
    expect(await world.sh(id, 'echo ${API_KEY-unset}')).toBe('unset');
  });

  test('S2: ten from one template each read different randomness first thing, and the right time', async () => {
    const ids = await Promise.all(Array.from({ length: 10 }, () => world.create()));
    const random = await Promise.all(ids.map((id) => world.exec(id, ['od', '-An', '-N16', '-tx8', '/dev/urandom'])));
    expect(new Set(random.map(({ stdout }) => stdout)).size).toBe(10);

    const before = Date.now();
    const guest = Number(await world.sh(ids[0], 'date +%s%3N'));
    expect(guest).toBeGreaterThan(before - 1000);
    expect(guest).toBeLessThan(Date.now() + 1000);
  });
});

describe('the API', () => {
  test("keeps the contract's routes, on a socket that only its owner can open", async () => {
    expect(statSync(world.home.apiSocket).mode & 0o777).toBe(0o600);
    const created = await world.api.call('POST', '/v1/sandboxes', { json: { policy: 'agent' } });
    expect(created).toMatchObject({ state: 'running', policy: 'agent', vmm: VMM, isolation: ISOLATION });
    expect(await world.exec(created.id, ['sh', '-c', 'echo out; echo err >&2; exit 3'])).toEqual({
      exitCode: 3,
      stdout: 'out\n',
      stderr: 'err\n',
      truncated: false,
    });
    expect(JSON.parse(await world.cli(['ls', '--json'])).id).toBe(created.id);
    await world.api.call('DELETE', `/v1/sandboxes/${created.id}`);
    await expect(world.exec(created.id, ['true'])).rejects.toMatchObject({ code: 'not_found' });
  });

  test.for([
    ['an unknown policy', '/v1/sandboxes', { policy: 'nope' }, 'not_found'],
    ['an unknown key', '/v1/sandboxes', { polcy: 'agent' }, 'invalid_input'],
    ['an empty command', '/v1/sandboxes/sb-1/exec', { command: [] }, 'invalid_input'],
    ['a NUL in a command', '/v1/sandboxes/sb-1/exec', { command: ['a\0b'] }, 'invalid_input'],
    ['a path for an id', '/v1/sandboxes/..%2Fx/exec', { command: ['true'] }, 'invalid_input'],
    ['an unknown route', '/v1/nothing', {}, 'not_found'],
  ])('refuses %s with a cause and a fix', async ([, path, json, code]) => {
    await expect(world.api.call('POST', path, { json })).rejects.toMatchObject({
      code,
      fix: expect.stringMatching(/\w/),
    });
  });
});

test("a resume takes the spare copy of its template's memory", async ({ skip }) => {
  skip(VMM === 'gvisor', "gVisor's snapshots do not lie over their template's memory");
  const [first, second] = [await world.create(), await world.create()];
  for (const id of [first, second]) await world.remember(id, id);
  await world.post(first, 'pause');
  await world.post(first, 'resume');
  await resumeOverSpare(world, second);
  expect([await world.recall(first), await world.recall(second)]).toEqual([first, second]);
  for (const id of [first, second]) await world.api.call('DELETE', `/v1/sandboxes/${id}`);
});

test("the CA is among the links from which Debian fills Java's trust store", async () => {
  const found = await world.cli([
    'run',
    '--',
    'find',
    '/etc/ssl/certs',
    '-name',
    'outkey.pem',
    '-type',
    'l',
    '-xtype',
    'f',
  ]);
  expect(found).toBe('/etc/ssl/certs/outkey.pem');
});
