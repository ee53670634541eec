// The presets' consents, against mocks that are written from each provider's own pages:
// - developers.google.com/identity/protocols/oauth2/web-server
// - docs.github.com/apps/oauth-apps/building-oauth-apps/authorizing-oauth-apps
// - docs.slack.dev/reference/methods/oauth.v2.user.access, and …/auth.test
// - developers.notion.com/docs/authorization, and …/reference/refresh-a-token
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { sql } from 'kysely';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { openDatabase } from '../../core/database.ts';
import { freePorts } from '../support/conda.ts';
import { finish } from '../support/home.ts';
import { PATIENTLY } from '../support/stage.ts';
import { API, bearerOf, formOf, sendJson, SubjectService } from '../support/subjects.ts';

const [CLIENT_ID, CLIENT_SECRET] = ['1f2e-3d4c', 'secret_Zx81mQv7-Lr0a'];
const REDIRECT = 'https://site.example.test/callback';
const service = new SubjectService();
/** The accounts that have withdrawn their consent. A code or a token ends in its account's name. */
const withdrawn = new Set();
const accountOf = (token = '') => token.split('-').at(-1);
const inBody = ({ client_id, client_secret }) => client_id === CLIENT_ID && client_secret === CLIENT_SECRET;
const inHeader = ({ headers }) => headers.authorization === `Basic ${btoa(`${CLIENT_ID}:${CLIENT_SECRET}`)}`;

/** Each gives a reply's JSON and status. `who` is the account behind the request's code or token, unless it is withdrawn. */
const ENDPOINTS = {
  'oauth2.googleapis.com/token'(_, fields, who) {
    if (!inBody(fields)) return [{ error: 'invalid_client' }, 401];
    if (!who) return [{ error: 'invalid_grant', error_description: 'Token has been expired or revoked.' }, 400];
    const scope = 'https://www.googleapis.com/auth/gmail.readonly';
    const first = fields.code && { refresh_token: `1//refresh-${who}` };
    return [{ access_token: `ya29.access-${who}`, expires_in: 3599, token_type: 'Bearer', scope, ...first }];
  },
  'gmail.googleapis.com/gmail/v1/users/me/profile': (_, __, who) => [{ emailAddress: `${who}@gmail.com` }],
  'github.com/login/oauth/access_token'(_, fields, who) {
    if (!inBody(fields)) return [{ error: 'incorrect_client_credentials' }];
    return [{ access_token: `gho_access-${who}`, scope: 'repo,gist', token_type: 'bearer' }];
  },
  'api.github.com/user': (_, __, who) => (who ? [{ login: who, id: 583_231 }] : [{ message: 'Bad credentials' }, 401]),
  'slack.com/api/oauth.v2.user.access'(seen, _, who) {
    if (!inHeader(seen)) return [{ ok: false, error: 'bad_client_secret' }];
    if (!who) return [{ ok: false, error: 'invalid_refresh_token' }];
    const tokens = { access_token: `xoxe.xoxp-access-${who}`, refresh_token: `xoxe-refresh-${who}` };
    return [{ ok: true, ...tokens, token_type: 'user', expires_in: 43_200, scope: 'channels:history,channels:read' }];
  },
  'slack.com/api/auth.test': (_, __, who) => [{ ok: true, user: who, team_id: 'T1', user_id: `U${who}` }],
  'api.notion.com/v1/oauth/token'(seen, _, who) {
    if (!inHeader(seen) || seen.headers['content-type'] !== 'application/json')
      return [{ error: 'invalid_client' }, 401];
    if (!who) return [{ error: 'invalid_grant' }, 400];
    const workspace = { workspace_id: 'w1', workspace_name: `${who}'s notes`, workspace_icon: null };
    const tokens = { access_token: `ntn_access-${who}`, refresh_token: `nrt_refresh-${who}`, token_type: 'bearer' };
    return [{ ...tokens, ...workspace, owner: { type: 'user', user: { id: who } }, duplicated_template_id: null }];
  },
};

const PRESETS = {
  gmail: {
    use: { draft: true },
    asks: {
      host: 'accounts.google.com',
      access_type: 'offline',
      prompt: 'consent',
      scope: expect.stringMatching(/readonly .*compose$/),
    },
    connected: { account: 'ada@gmail.com', missingScopes: ['https://www.googleapis.com/auth/gmail.compose'] },
    call: 'https://gmail.googleapis.com/gmail/v1/users/me/messages',
  },
  github: {
    use: { repos: 'acme/app' },
    asks: { host: 'github.com', scope: 'repo' },
    connected: { account: 'ada', missingScopes: [] },
    call: 'https://api.github.com/repos/acme/app',
  },
  slack: {
    use: { channels: 'C1' },
    asks: { host: 'slack.com', scope: 'channels:history channels:read groups:history groups:read' },
    connected: { account: 'ada', missingScopes: ['groups:history', 'groups:read'] },
    call: 'https://slack.com/api/conversations.history?channel=C1',
  },
  notion: {
    asks: { host: 'api.notion.com', owner: 'user' },
    connected: { account: "ada's notes", missingScopes: [] },
    call: 'https://api.notion.com/v1/users/me',
  },
};

function serve(seen, response) {
  const fields = seen.headers['content-type'] === 'application/json' ? JSON.parse(seen.body) : formOf(seen);
  const account = accountOf(fields.code ?? fields.refresh_token ?? bearerOf(seen));
  const endpoint = ENDPOINTS[seen.headers.host + seen.url] ?? (() => [{ account }]);
  sendJson(response, ...endpoint(seen, fields, withdrawn.has(account) ? undefined : account));
}

const useOf = (name) => ({
  preset: `${name}@2`,
  secret: 'client',
  clientId: CLIENT_ID,
  refreshToken: name,
  perSubject: true,
});
const returnOf = (url, account) => `/callback?code=code-${account}&state=${new URL(url).searchParams.get('state')}`;

beforeAll(async () => {
  await service.openWith({ hosts: [...new Set(Object.keys(ENDPOINTS).map((place) => place.split('/')[0]))] });
  service.origin.handler = serve;
  await service.owner.secrets.set('client', CLIENT_SECRET);
});
afterAll(() => service.close());

test.for(Object.keys(PRESETS))('%s connects, sends the token, and notices when it is withdrawn', async (name) => {
  const { use, asks, connected, call } = PRESETS[name];
  const { consents } = service.owner;
  await service.apply({ name, use: [{ ...useOf(name), ...use }] });
  const { url } = await consents.start({ policy: name, credential: name, subject: 'u1', redirectUrl: REDIRECT });
  const { host, searchParams } = new URL(url);
  const usual = { client_id: CLIENT_ID, response_type: 'code', redirect_uri: REDIRECT, code_challenge_method: 'S256' };
  expect({ host, ...Object.fromEntries(searchParams) }).toMatchObject({ ...usual, ...asks });
  expect(await consents.finish({ url: returnOf(url, 'ada'), subject: 'u1' })).toMatchObject(connected);

  const id = await service.create({ policy: name, subject: 'u1' });
  expect(await service.fetchAs(id, call)).toEqual({ status: 200, body: '{"account":"ada"}' });
  expect(bearerOf(service.origin.requests.at(-1))).toMatch(/access-ada$/);

  withdrawn.add('ada');
  onTestFinished(() => withdrawn.clear());
  // This is the state in which the minted token's hour is over.
  const database = openDatabase(service.home);
  await sql`delete from tokens`.execute(database).finally(() => database.destroy());
  await expect.poll(async () => (await service.fetchAs(id, call)).body, PATIENTLY).toContain('must connect again');
  expect(await service.owner.subjects.credentials('u1', { policy: name })).toContainEqual(
    expect.objectContaining({ credential: name, state: 'lapsed' }),
  );
});

test("a wrong client secret is the operator's fault, and lapses nobody's consent", async () => {
  const { consents, secrets } = service.owner;
  await service.apply({ name: 'wrong', use: [useOf('gmail')] });
  const { url } = await consents.start({ policy: 'wrong', credential: 'gmail', subject: 'u2', redirectUrl: REDIRECT });
  await consents.finish({ url: returnOf(url, 'bob'), subject: 'u2' });
  await secrets.set('client', 'another-secret');
  onTestFinished(() => secrets.set('client', CLIENT_SECRET));
  const reply = await service.fetchAs(await service.create({ policy: 'wrong', subject: 'u2' }), PRESETS.gmail.call);
  expect(reply).toMatchObject({ status: 502, body: expect.stringContaining('invalid_client') });
  expect(await secrets.list({ subject: 'u2' })).toMatchObject([{ lapsedAt: null }]);
});

test('a lapsed token is tried once by each mint, and once more when the client secret changes', async () => {
  const { consents, secrets } = service.owner;
  const mintOf = (scopes) => ({
    oauth2: {
      tokenUrl: 'https://oauth2.googleapis.com/token',
      clientId: CLIENT_ID,
      clientAuth: 'body',
      refreshToken: 'both',
      scopes,
    },
  });
  const consent = { url: 'https://accounts.google.com/auth' };
  const names = ['a', 'b'];
  await service.apply({
    name: 'two',
    credentials: Object.fromEntries(
      names.map((name) => [name, { secret: 'client', perSubject: true, mint: mintOf(name), consent }]),
    ),
    rules: names.map((name) => ({ allow: `${API}/${name}`, credential: name })),
  });
  const { url } = await consents.start({ policy: 'two', credential: 'a', subject: 'u3', redirectUrl: REDIRECT });
  await consents.finish({ url: returnOf(url, 'cy'), subject: 'u3' });
  const id = await service.create({ policy: 'two', subject: 'u3' });
  withdrawn.add('cy');
  service.origin.requests.length = 0;
  for (const name of 'ababab')
    expect((await service.fetchAs(id, `${API}/${name}`)).body).toContain('--subject u3 --replace');
  expect(service.origin.requests).toHaveLength(2);

  withdrawn.clear();
  await secrets.set('client', CLIENT_SECRET);
  expect(await service.fetchAs(id, `${API}/b`)).toMatchObject({ status: 200 });
  expect(await secrets.list({ subject: 'u3' })).toMatchObject([{ lapsedAt: null }]);
});

test("a token goes to no other provider, even under its secret's name", async () => {
  const { consents } = service.owner;
  await service.apply({ name: 'first', use: [{ ...useOf('github'), repos: 'acme/app', refreshToken: 'one-name' }] });
  await service.apply({ name: 'second', use: [{ ...useOf('notion'), refreshToken: 'one-name' }] });
  const { url } = await consents.start({ policy: 'first', credential: 'github', subject: 'u4', redirectUrl: REDIRECT });
  await consents.finish({ url: returnOf(url, 'dan'), subject: 'u4' });
  const reply = await service.fetchAs(await service.create({ policy: 'second', subject: 'u4' }), PRESETS.notion.call);
  expect(reply).toMatchObject({ status: 502, body: expect.stringContaining('another provider') });
});

test('a subject that is removed during its consent stays removed', async () => {
  const { consents, secrets, subjects } = service.owner;
  await service.apply({ name: 'leaving', use: [useOf('notion')] });
  const { url } = await consents.start({
    policy: 'leaving',
    credential: 'notion',
    subject: 'u5',
    redirectUrl: REDIRECT,
  });
  service.origin.handler = (...call) => subjects.remove('u5').then(() => serve(...call));
  onTestFinished(() => void (service.origin.handler = serve));
  await expect(consents.finish({ url: returnOf(url, 'eve'), subject: 'u5' })).rejects.toThrow('was removed');
  expect(await secrets.list({ subject: 'u5' })).toEqual([]);
});

test("GitHub's device flow outlasts an outage, and ends when the user declines", async () => {
  const { consents } = service.owner;
  await service.apply({ name: 'device', use: [{ ...useOf('github'), repos: 'acme/app' }] });
  const code = {
    device_code: 'device-fay',
    user_code: 'WDJB-MJHT',
    verification_uri: 'https://github.com/login/device',
  };
  const started = [{ ...code, expires_in: 900, interval: 1 }];
  const replies = [started, [{}, 503], [{ error: 'authorization_pending' }], [{ error: 'access_denied' }]];
  service.origin.handler = (_, response) => sendJson(response, ...replies.shift());
  onTestFinished(() => void (service.origin.handler = serve));
  const device = await consents.startDevice({ policy: 'device', credential: 'github', subject: 'u6' });
  expect(device).toMatchObject({ url: code.verification_uri, userCode: code.user_code });
  await expect(consents.waitForDevice(device)).rejects.toMatchObject({ code: 'consent_denied' });
  expect(replies).toEqual([]);
});

test('`outkey connect` needs no daemon, and takes a policy file and a pasted address for a shared account', async () => {
  const policy = service.home.write('own.yaml', {
    version: 1,
    use: [{ ...useOf('slack'), channels: 'C1', perSubject: false }],
  });
  await service.restart(async () => {
    const child = service.home.spawn(['connect', 'slack', '--policy', policy, '--redirect-url', REDIRECT, '--no-open']);
    const [url] = await once(child.stdout, 'data');
    const { code, stderr } = await finish(
      child,
      `half of it\n https://site.example.test${returnOf(String(url), 'gil')} \r\n`,
    );
    expect([code, stderr]).toEqual([
      0,
      expect.stringMatching(/Paste all of it[^]*Connected gil. Stored slack, version 1/),
    ]);
  });
  expect(await service.owner.secrets.list()).toContainEqual(expect.objectContaining({ subject: null, account: 'gil' }));
});

test('the example sends a new user to Google, takes the callback and runs their sandbox', async () => {
  await service.apply({ name: 'assistant', use: [useOf('gmail')] });
  const [port] = await freePorts(1);
  const env = { ...service.home.env, PORT: String(port) };
  const site = spawn(process.execPath, [join(import.meta.dirname, '../../examples/connect-mail.js')], { env });
  onTestFinished(() => void site.kill());
  await once(site.stdout, 'data');
  const atGoogle = (await fetch(`http://127.0.0.1:${port}/`, { redirect: 'manual' })).headers.get('location');
  expect(await (await fetch(`http://127.0.0.1:${port}${returnOf(atGoogle, 'ada')}`)).text()).toMatch(
    /^The mail of ada@gmail.com/,
  );
});
