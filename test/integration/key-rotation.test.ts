import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { openKms } from '../../core/kms/open.ts';
import { setSecret } from '../support/broker.ts';
import { condaProgram, freePorts } from '../support/conda.ts';
import { eventually } from '../support/eventually.ts';
import { createTestHome } from '../support/home.ts';
import { KEY } from '../support/stage.ts';
import { startVault } from '../support/vault.ts';

function newHome(config) {
  const home = createTestHome(config);
  onTestFinished(() => home.remove());
  return home;
}

/** Opens the home afresh, as a restarted daemon would. */
async function withKeys(home, use) {
  const database = openDatabase(home);
  return use(await Authority.open({ home, config: loadConfig(home), database })).finally(() => database.destroy());
}
const readSecret = (home) =>
  withKeys(home, async ({ secrets }) => (await secrets.open({ tenant: 'default', name: 'key' })).value.reveal());
const SNAPSHOT = { tenant: 'default', kind: 'snapshot', id: 'sn-1' };

test("a home moves to a new local key, and its secrets and its snapshots' keys open before, during and after", async () => {
  const home = newHome();
  await setSecret(home, 'key', KEY);
  const { key, wrapped } = await withKeys(home, ({ keys }) => keys.generate(SNAPSHOT));

  home.write('config.yaml', { kms: { keyFile: 'new.key' } });
  expect(await home.run(['key', 'rotate'])).toMatchObject({ code: 1, stderr: expect.stringContaining('previousKms') });

  home.write('config.yaml', { kms: { keyFile: 'new.key' }, previousKms: { provider: 'local' } });
  expect(await readSecret(home)).toBe(KEY);
  // A mistyped path would look the same.
  expect(await home.run(['key', 'rotate'])).toMatchObject({ code: 1, stderr: expect.stringContaining('--create') });
  expect(existsSync(join(home.root, 'new.key'))).toBe(false);
  expect(await home.run(['key', 'rotate', '--create'])).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('Wrapped 1 key'),
  });

  home.write('config.yaml', { kms: { keyFile: 'new.key' } });
  rmSync(home.masterKey);
  expect(await readSecret(home)).toBe(KEY);
  expect(await withKeys(home, ({ keys }) => keys.unwrap(SNAPSHOT, wrapped))).toEqual(key);
});

test('a new tenant gets no key while the key file is missing or is another one', async () => {
  const home = newHome();
  await setSecret(home, 'key', KEY);
  const enrol = () => withKeys(home, ({ keys }) => keys.generate({ ...SNAPSHOT, tenant: 'newcomer' }));
  const right = readFileSync(home.masterKey, 'utf8');
  rmSync(home.masterKey);
  await expect(enrol()).rejects.toThrow(/master.key cannot be read/);
  expect(existsSync(home.masterKey)).toBe(false);
  home.write('master.key', right.replace(/:.*/, `:${randomBytes(32).toString('base64')}`));
  await expect(enrol()).rejects.toThrow(/does not open/);
  home.write('master.key', right);
  expect((await enrol()).key).toHaveLength(32);
});

test('a rotation names the backups that need the old key, and wraps those that it is given', async () => {
  const [home, target] = [newHome(), newHome({ kms: { keyFile: 'new.key' } })];
  await setSecret(home, 'key', KEY);
  const [first, second] = ['first', 'second'].map((name) => join(home.root, name));
  for (const folder of [first, second]) expect(await home.run(['backup', folder])).toMatchObject({ code: 0 });

  home.write('config.yaml', { kms: { keyFile: 'new.key' }, previousKms: {} });
  const { stderr } = await home.run(['key', 'rotate', '--create', '--backup', first]);
  expect([stderr.includes(first), stderr.includes(second), stderr.includes('You can now')]).toEqual([
    false,
    true,
    false,
  ]);

  target.write('new.key', readFileSync(join(home.root, 'new.key')));
  expect(await target.run(['restore', second])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('previousKms'),
  });
  expect(await target.run(['restore', first])).toMatchObject({ code: 0 });
  expect(await readSecret(target)).toBe(KEY);
});

test('a Vault that would be reached in the clear is refused', () => {
  const home = newHome({ kms: { provider: 'vault', address: 'http://vault.example.test', key: 'k' } });
  expect(() => loadConfig(home)).toThrow(/in the clear/);
});

test("a connection to Vault that breaks is made again, and a standby's redirect is named and not followed", async () => {
  const paths = [];
  const server = createServer(({ url, socket }, response) =>
    paths.push(url) === 1 ? socket.destroy() : response.writeHead(307, { location: '/elsewhere' }).end(),
  ).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const home = newHome({
    kms: { provider: 'vault', address: `http://127.0.0.1:${server.address().port}`, key: 'k', tokenFile: 'token' },
  });
  home.write('token', 'any');
  await expect((await openKms(loadConfig(home).kms)).wrap(SNAPSHOT, randomBytes(32))).rejects.toThrow('a standby');
  expect(paths).toEqual(Array(4).fill('/v1/transit/encrypt/k'));
});

describe('Vault transit', () => {
  let vault;
  beforeAll(async () => void (vault = await startVault()), 900_000);
  afterAll(() => vault?.stop());

  async function vaultHome(more = {}) {
    const name = `key-${randomBytes(4).toString('hex')}`;
    await vault.post(`transit/keys/${name}`);
    const kms = { provider: 'vault', address: vault.address, key: name, tokenFile: 'token' };
    const home = newHome({ kms, ...more });
    home.write('token', `${vault.token}\n`);
    return { home, name, kms };
  }

  test('unwraps only under the same context, and says what is wrong with a token', async () => {
    const { home } = await vaultHome();
    const kms = await openKms(loadConfig(home).kms);
    const key = randomBytes(32);
    const wrapped = await kms.wrap(SNAPSHOT, key);
    expect(await kms.unwrap(SNAPSHOT, wrapped)).toEqual(key);
    await expect(kms.unwrap({ ...SNAPSHOT, tenant: 'other' }, wrapped)).rejects.toThrow(/status 400/);
    home.write('token', 'wrong');
    await expect(kms.unwrap(SNAPSHOT, wrapped)).rejects.toMatchObject({
      code: 'kms_unavailable',
      message: expect.stringMatching(/403.*permission denied/),
    });
  });

  test('after a rotation in Vault and `key rotate`, the old version can be retired; without, it stops everything', async () => {
    const [rewrapped, forgotten] = [await vaultHome(), await vaultHome()];
    for (const { home, name } of [rewrapped, forgotten]) {
      await setSecret(home, 'key', KEY);
      await vault.post(`transit/keys/${name}/rotate`);
    }
    expect((await rewrapped.home.run(['key', 'rotate'])).code).toBe(0);
    for (const { name } of [rewrapped, forgotten])
      await vault.post(`transit/keys/${name}/config`, { min_decryption_version: 2 });
    expect(await readSecret(rewrapped.home)).toBe(KEY);
    await expect(readSecret(forgotten.home)).rejects.toThrow(/Vault could not decrypt.*too old/);
  });

  test('is reached through a Vault Proxy that insists on its header', async () => {
    const { home } = await vaultHome();
    const address = `127.0.0.1:${await freePorts(1)}`;
    const settings = `vault { address = "${vault.address}" }
      api_proxy {}
      listener "tcp" { address = "${address}", tls_disable = true, require_request_header = true }`;
    const flags = ['proxy', `-config=${home.write('proxy.hcl', settings)}`];
    const proxy = spawn(condaProgram('vault').install(), flags, { env: { HOME: home.root }, stdio: 'ignore' });
    onTestFinished(() => void proxy.kill('SIGKILL'));
    expect((await eventually(() => fetch(`http://${address}/v1/sys/health`))).status).toBe(412);
    const kms = await openKms({ ...loadConfig(home).kms, address: `http://${address}` });
    expect(String(await kms.wrap(SNAPSHOT, randomBytes(32)))).toMatch(/^vault:v1:/);
  });

  test('waits out a rate limit', async () => {
    const { home, name } = await vaultHome();
    await vault.post(`sys/quotas/rate-limit/${name}`, { path: `transit/encrypt/${name}`, rate: 1 });
    const kms = await openKms(loadConfig(home).kms);
    for (let call = 0; call < 3; call++)
      expect(String(await kms.wrap(SNAPSHOT, randomBytes(32)))).toMatch(/^vault:v1:/);
  });

  test('a home moves there from its local key', async () => {
    const { home, kms } = await vaultHome();
    home.write('config.yaml', {});
    await setSecret(home, 'key', KEY);
    home.write('config.yaml', { kms, previousKms: {} });
    expect((await home.run(['key', 'rotate'])).stderr).toContain('under the vault KMS');
    home.write('config.yaml', { kms });
    rmSync(home.masterKey);
    expect(await readSecret(home)).toBe(KEY);
  });

  test('a key that cannot bind the context is refused', async () => {
    await vault.post('transit/keys/rsa', { type: 'rsa-2048' });
    const kms = await openKms({ ...loadConfig((await vaultHome()).home).kms, key: 'rsa' });
    await expect(kms.wrap(SNAPSHOT, randomBytes(32))).rejects.toThrow('associated_data');
  });

  // Last, since nothing here can unseal it.
  test('says that it is sealed', async () => {
    const kms = await openKms(loadConfig((await vaultHome()).home).kms);
    await vault.post('sys/seal');
    await expect(kms.wrap(SNAPSHOT, randomBytes(32))).rejects.toThrow('status 503 (Vault is sealed)');
  });
});
