import { randomBytes } from 'node:crypto';
import { renameSync } from 'node:fs';
import {
  CreateSecretCommand,
  DeleteSecretCommand,
  PutSecretValueCommand,
  SecretsManagerClient,
} from '@aws-sdk/client-secrets-manager';
import { sql } from 'kysely';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { Authority } from '../../broker/authority.ts';
import { parseReference } from '../../broker/secrets/sources/reference.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { Secret } from '../../core/secret.ts';
import { startBroker } from '../support/broker.ts';
import { allowSkips, SOON } from '../support/clock.ts';
import { createTestHome } from '../support/home.ts';
import { AWS_TEST_ENV, startMoto } from '../support/moto.ts';
import { startOrigin } from '../support/origin.ts';
import { API, KEY, policyWith } from '../support/stage.ts';
import { startVault, startVaultAgent } from '../support/vault.ts';

const region = 'us-east-1';
const ROTATED = 'sk_live_rotated0rotated0rotated0';
const newName = () => `app/${randomBytes(4).toString('hex')}`;

let moto;
let vault;

beforeAll(async () => {
  for (const [name, value] of Object.entries(AWS_TEST_ENV)) vi.stubEnv(name, value);
  moto = await startMoto();
  vault = await startVault();
}, 900_000);

afterAll(() => Promise.all([moto?.stop(), vault?.stop()]));

const aws = (command, where = region) =>
  new SecretsManagerClient({ region: where, endpoint: moto.endpoint }).send(command);

async function keepInAws(fields) {
  const SecretId = newName();
  await aws(new CreateSecretCommand({ Name: SecretId, SecretString: JSON.stringify(fields) }));
  return {
    source: `aws:${SecretId}`,
    put: (next) => aws(new PutSecretValueCommand({ SecretId, SecretString: JSON.stringify(next) })),
    remove: () => aws(new DeleteSecretCommand({ SecretId, ForceDeleteWithoutRecovery: true })),
  };
}

async function keepInVault(fields) {
  const name = newName();
  const put = (data) => vault.post(`secret/data/${name}`, { data });
  await put(fields);
  return {
    source: `vault:secret/${name}`,
    put,
    remove: () => vault.post(`secret/delete/${name}`, { versions: [1, 2] }),
  };
}

function newHome(config = {}) {
  const sources = {
    aws: { region, endpoint: moto.endpoint },
    vault: vault && { address: vault.address, tokenFile: 'token' },
  };
  const home = createTestHome({ sources, ...config });
  home.write('token', vault?.token ?? '');
  onTestFinished(home.remove);
  return home;
}

async function open(home = newHome()) {
  const database = openDatabase(home);
  onTestFinished(() => database.destroy());
  const { secrets } = await Authority.open({ home, config: loadConfig(home), database });
  const read = async (source) => {
    await secrets.setSource({ tenant: 't', name: 'key' }, source);
    return (await secrets.open({ tenant: 't', name: 'key' })).value.reveal();
  };
  return { home, database, secrets, read };
}

describe.for([
  { store: 'AWS Secrets Manager', keep: keepInAws, gone: 'ResourceNotFoundException' },
  { store: 'Vault', keep: keepInVault, gone: 'status 404' },
])('$store', ({ keep, gone }) => {
  test('a running broker injects and scrubs the value, follows a rotation, and answers 503 once it is gone', async () => {
    const origin = await startOrigin({ handler: ({ headers }, response) => response.end(headers.authorization) });
    onTestFinished(() => origin.close());
    const home = newHome({ upstream: { hosts: { 'api.example.test': origin.address }, ca: 'origin.pem' } });
    home.write('origin.pem', origin.ca);
    const kept = await keep({ key: KEY });
    const source = `${kept.source}#key`;
    expect(await home.run(['secret', 'set', 'key', '--from', source])).toMatchObject({ code: 0 });
    expect((await home.run(['secret', 'list'])).stdout).toContain(source);

    const skip = allowSkips(home, 30);
    const broker = await startBroker(home, home.write('policy.yaml', policyWith()));
    onTestFinished(() => broker.stop());
    expect(broker.env.KEY).toMatch(/^sk_live_\w{24}$/);
    const sent = async () => [(await broker.curl(API)).body, origin.requests.at(-1).headers.authorization];
    expect(await sent()).toEqual([`Bearer ${broker.env.KEY}`, `Bearer ${KEY}`]);

    await kept.put({ key: ROTATED });
    skip(broker.process.pid);
    await expect.poll(sent, SOON).toEqual([`Bearer ${broker.env.KEY}`, `Bearer ${ROTATED}`]);
    origin.handler = (_, response) => response.end(`${KEY} ${ROTATED}`);
    const scrubbed = `${broker.env.KEY} ${broker.env.KEY}`;
    expect((await broker.curl(API)).body).toBe(scrubbed);
    // This one never read the earlier value from the source.
    const later = await startBroker(home, home.write('policy.yaml', policyWith()));
    onTestFinished(() => later.stop());
    expect((await later.curl(API)).body).toBe(scrubbed);

    await kept.remove();
    skip(broker.process.pid);
    await expect.poll(async () => (await broker.curl(API)).status, SOON).toBe(503);
    const { body } = await broker.curl(API);
    expect(JSON.parse(body)).toMatchObject({ error: 'unavailable', reason: expect.stringContaining(gone) });
  });

  test('a field may be a line, a PEM file or an object, and anything else is refused unquoted', async () => {
    const { source } = await keep({
      line: 'hunter22\n',
      pem: '-----BEGIN A-----\nAAAA\n-----END A-----\n',
      account: { id: 'a' },
      lines: 'hunter2\nhunter2',
      list: ['hunter2'],
    });
    const { read } = await open();
    expect(await read(`${source}#line`)).toBe('hunter22');
    expect(await read(`${source}#pem`)).toBe('-----BEGIN A----- AAAA -----END A-----');
    expect(await read(`${source}#account`)).toBe('{"id":"a"}');
    for (const [field, cause] of Object.entries({ lines: 'line break', list: 'neither', constructor: 'no field' })) {
      const { code, message } = await read(`${source}#${field}`).catch((error) => error);
      expect([code, message]).toEqual(['unavailable', expect.stringContaining(cause)]);
      expect(message).not.toContain('hunter2');
    }
  });
});

test("AWS: a whole text is found by ARN in its own region, and a field of one or a binary secret isn't", async () => {
  const { ARN } = await aws(new CreateSecretCommand({ Name: newName(), SecretString: KEY }), 'eu-west-1');
  const { Name } = await aws(new CreateSecretCommand({ Name: newName(), SecretBinary: randomBytes(8) }));
  const { read } = await open();
  expect(await read(`aws:${ARN}`)).toBe(KEY);
  await expect(read(`aws:${ARN}#key`)).rejects.toThrow('not a JSON object');
  await expect(read(`aws:${Name}`)).rejects.toThrow('binary');
});

test('Vault: a mount may have a slash, and a bad token or no settings is named', async () => {
  await vault.post('sys/mounts/team/kv', { type: 'kv-v2' });
  await expect.poll(() => vault.post('team/kv/data/a%20b', { data: { key: KEY } }), SOON).toBeUndefined();
  const source = 'vault:team/kv//a b#key';
  const { home, read } = await open();
  expect(await read(source)).toBe(KEY);
  home.write('token', 'wrong');
  await expect(read(source)).rejects.toThrow(/403.*permission denied/);
  await expect((await open(newHome({ sources: {} }))).read(source)).rejects.toThrow('no sources.vault');
});

test('the value is cached but not stored, and its reference is sealed with its hosts under the KMS', async () => {
  const kept = await keepInAws({ key: KEY, other: ROTATED });
  const source = `${kept.source}#key`;
  const { home, database, secrets } = await open();
  await secrets.set({ tenant: 't', name: 'key' }, new Secret('first-value'), ['a.example.test']);
  expect(await secrets.setSource({ tenant: 't', name: 'key' }, source)).toMatchObject({
    version: 2,
    source,
    hosts: ['a.example.test'],
  });
  const { rows } = await sql`select length(sealed_value) as bytes from secrets`.execute(database);
  expect(rows[0].bytes).toBeLessThan(KEY.length);

  await secrets.open({ tenant: 't', name: 'key' });
  await kept.remove();
  expect((await secrets.open({ tenant: 't', name: 'key' })).value.reveal()).toBe(KEY);
  for (const edited of [`${kept.source}#other`, null]) {
    await sql`update secrets set source = ${edited}`.execute(database);
    await expect(secrets.open({ tenant: 't', name: 'key' })).rejects.toMatchObject({ code: 'corrupt_data' });
  }
  await sql`update secrets set source = ${source}`.execute(database);

  renameSync(home.masterKey, `${home.masterKey}.away`);
  await expect((await open(home)).secrets.open({ tenant: 't', name: 'key' })).rejects.toMatchObject({
    code: 'kms_unavailable',
  });
  // The source is gone, which must not stand in the way of leaving it.
  expect(await secrets.set({ tenant: 't', name: 'key' }, new Secret('own-value'))).toMatchObject({
    source: null,
    hosts: ['a.example.test'],
  });
});

test.for([
  ...['', 'hunter2', 'aws:', 'aws:a#', 'aws:a b', `aws:${'a'.repeat(3000)}`],
  ...['vault:kv#a', 'vault:kv/a', 'vault:kv/../../sys/a#b', 'vault:kv/a/#b', 'vault:kv/a#b\n'],
])('reference %# is refused', (text) => {
  expect(() => parseReference(text)).toThrow('not a valid source');
});

test('a Vault Agent on loopback brings its own token, and a Vault there says that there is none', async () => {
  await vault.post('secret/data/agent', { data: { key: KEY } });
  const home = createTestHome();
  const agent = await startVaultAgent(vault, home);
  onTestFinished(() => agent.stop().then(home.remove));
  delete home.env.VAULT_TOKEN;
  const setFrom = ({ address }) => {
    home.write('config.yaml', { sources: { vault: { address } } });
    return home.run(['secret', 'set', 'key', '--from', 'vault:secret/agent#key']);
  };
  expect(await setFrom(agent)).toMatchObject({ code: 0 });
  expect(await setFrom(vault)).toMatchObject({ code: 1, stderr: expect.stringContaining('there is no token') });
});
