// Consent, against a real OpenID provider. The API's origin asks that provider whose each token is.
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { sql } from 'kysely';
import { Webhook } from 'standardwebhooks';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { openDatabase } from '../../core/database.ts';
import { launchBrowser } from '../support/browser.ts';
import { finish } from '../support/home.ts';
import { signInAs, startOpenId } from '../support/openid.ts';
import { PATIENTLY } from '../support/stage.ts';
import { API, bearerOf, sendJson, SubjectService } from '../support/subjects.ts';
import { addTeam, linesOf } from '../support/teams.ts';

const CLIENT_SECRET = 'client_secret-Zx81mQv7+Lr0a';
const WEBHOOK_KEY = `whsec_${btoa('a made-up key for the webhook')}`;
const REDIRECT = 'https://site.example.test/callback';
const MCP = 'https://mcp.example.test/v1/mcp';
const service = new SubjectService();
const hook = { status: 204, calls: [] };
/** Every refresh token that the provider has issued, and every error of its token endpoint. */
const [issued, grantErrors] = [[], []];
let openId, browser, site, mcpMetadata, beforeRefresh;

function policyOf(more = {}) {
  const { issuer } = openId;
  const oauth2 = { tokenUrl: `${issuer}/token`, clientId: 'agent', refreshToken: 'mail-token' };
  const scopes = ['openid', 'email', 'offline_access'];
  const consent = { url: `${issuer}/auth`, deviceUrl: `${issuer}/device/auth`, issuer, scopes };
  const mail = { secret: 'client', perSubject: true, mint: { oauth2 }, consent, ...more };
  return { name: 'assistant', credentials: { mail }, rules: [{ allow: `${API}/**`, credential: 'mail' }] };
}

async function serve(seen, response) {
  const { host } = seen.headers;
  if (host === 'site.example.test') return hook.calls.push(seen) && response.writeHead(hook.status).end();
  if (seen.url === '/metadata') return sendJson(response, mcpMetadata);
  const token = await openId.provider.AccessToken.find(bearerOf(seen));
  if (token) return response.end([token.accountId, token.aud].join(' ').trim());
  const challenge = 'Bearer resource_metadata="https://mcp.example.test/metadata", scope="notes"';
  return sendJson(response, {}, 401, { 'www-authenticate': challenge });
}

beforeAll(async () => {
  const grant_types = ['authorization_code', 'refresh_token', 'urn:ietf:params:oauth:grant-type:device_code'];
  const redirect_uris = ['http://127.0.0.1/callback', REDIRECT];
  const getResourceServerInfo = (_, audience) => ({ scope: 'notes', audience, accessTokenFormat: 'opaque' });
  openId = await startOpenId({
    clients: [
      { client_id: 'agent', client_secret: CLIENT_SECRET, application_type: 'native', grant_types, redirect_uris },
    ],
    features: {
      deviceFlow: { enabled: true },
      registration: { enabled: true },
      resourceIndicators: { enabled: true, getResourceServerInfo },
    },
    rotateRefreshToken: async () => (await beforeRefresh?.(), true),
    ttl: { AccessToken: 3 },
  });
  openId.provider.on('refresh_token.saved', (token) => issued.push(token));
  openId.provider.on('grant.error', (_, { error }) => grantErrors.push(error));
  const consent = { webhook: { url: 'https://site.example.test/hook', secret: 'hook' } };
  [browser] = await Promise.all([
    launchBrowser(),
    service.openWith({ hosts: ['site.example.test', 'mcp.example.test'], openId, config: { consent } }),
  ]);
  service.origin.handler = serve;
  await service.owner.secrets.set('client', CLIENT_SECRET);
  await service.owner.secrets.set('hook', WEBHOOK_KEY);
  await service.apply(policyOf());
  const notes = { secret: 'notes-token', perSubject: true, mint: { mcp: { url: MCP } } };
  await service.apply({ name: 'notes', credentials: { notes }, rules: [{ allow: MCP, credential: 'notes' }] });
  site = await operator();
});
afterEach(() => service.removeAll());
afterAll(() => Promise.all([browser?.close(), service.close(), openId.close()]));

async function operator(more = {}) {
  const wanted = { name: 'site', role: 'operator', policies: ['assistant', 'notes'], ...more };
  return new Outkey({ url: service.url, token: (await service.owner.tokens.create(wanted)).token });
}

const start = (subject, more) =>
  site.consents.start({ policy: 'assistant', credential: 'mail', subject, redirectUrl: REDIRECT, ...more });
const returnOf = async (subject, account = subject, more = {}) =>
  openId.agree((await start(subject, more)).url, account);
const connect = async (subject, ...rest) => site.consents.finish({ url: await returnOf(subject, ...rest), subject });
const createFor = (subject, policy = 'assistant') => service.create({ policy, subject });
const whoIs = async (id, url = `${API}/me`) => (await service.fetchAs(id, url)).body;
const refused = (call, code, words = /./) =>
  expect(call).rejects.toMatchObject({ code, message: expect.stringMatching(words) });

/** Runs `outkey connect`, and gives a browser's page at the URL that it prints. */
async function connectInBrowser(...flags) {
  const child = service.home.spawn(['connect', 'mail', '--policy', 'assistant', '--json', '--no-open', ...flags]);
  const ended = finish(child);
  const failed = ended.then(({ stderr }) => Promise.reject(new Error(stderr)));
  const started = JSON.parse((await Promise.race([once(createInterface(child.stdout), 'line'), failed]))[0]);
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  await page.goto(started.url);
  return { page, started, ended };
}

test('`outkey connect` takes a browser through the code flow, and the token reaches only the store', async () => {
  const { page, started, ended } = await connectInBrowser('--subject', 'ada');
  const callback = new URL(started.url).searchParams.get('redirect_uri');
  expect((await fetch(`${callback}?state=a-guess&code=x`)).status).toBe(404);
  await signInAs(page, 'ada');
  await page.getByText('Connected. You can close this page.').waitFor();
  const { code, stdout, stderr } = await ended;
  const connected = { subject: 'ada', secret: 'mail-token', account: 'ada@example.test', missingScopes: [] };
  expect([code, linesOf(stdout).at(-1)]).toMatchObject([0, connected]);
  expect(await whoIs(await createFor('ada'))).toBe('ada');

  const files = readdirSync(service.home.root, { recursive: true, withFileTypes: true }).filter((each) =>
    each.isFile(),
  );
  const kept = files
    .filter(({ name }) => name !== 'ballast')
    .map(({ path, name }) => readFileSync(join(path, name), 'latin1'));
  for (const secret of [CLIENT_SECRET, ...issued.map(({ jti }) => jti)])
    expect([stdout, stderr, ...kept].filter((text) => text.includes(secret))).toEqual([]);
  const { entries } = await service.owner.audit.page({ subject: 'ada', kinds: ['admin', 'request'] });
  expect(entries.map(({ action, rule }) => action ?? rule)).toEqual(
    expect.arrayContaining(['consent.start', 'connecting mail', 'secret.connect', 'minting a token for mail']),
  );
});

test('the device flow waits for the user, and polls no faster than the provider allows', async () => {
  const early = await site.consents.startDevice({ policy: 'assistant', credential: 'mail', subject: 'early' });
  const poll = () => service.api.call('POST', '/v1/consents/device/poll', { json: { id: early.id } });
  expect(await Promise.all([poll(), poll()])).toMatchObject([{ state: 'pending' }, { state: 'pending' }]);
  await refused(site.consents.finish({ url: `/?state=${early.id}&code=x`, subject: 'early' }), 'not_found');

  const { page, started, ended } = await connectInBrowser('--subject', 'tv', '--device');
  await page.getByText(started.userCode).waitFor();
  await page.getByRole('button', { name: 'Continue' }).click();
  await signInAs(page, 'viewer');
  expect(linesOf((await ended).stdout).at(-1)).toMatchObject({ state: 'connected', account: 'viewer@example.test' });
  expect(await whoIs(await createFor('tv'))).toBe('viewer');
  expect(await poll()).toMatchObject({ state: 'pending' });
});

test('a state serves once, for its own tenant and subject, for a short while', async () => {
  const url = await returnOf('bob');
  const stranger = (await addTeam(service, 'other')).owner;
  await refused(stranger.consents.finish({ url, subject: 'bob' }), 'not_found');
  await refused((await operator({ subjects: ['eve'] })).consents.finish({ url, subject: 'eve' }), 'permission_denied');
  await refused(
    (await operator({ policies: ['agent'] })).consents.finish({ url, subject: 'bob' }),
    'permission_denied',
  );
  const raced = await Promise.allSettled([1, 2, 3].map(() => site.consents.finish({ url, subject: 'bob' })));
  expect(raced.map(({ value, reason }) => value?.state ?? reason.code).sort()).toEqual([
    'connected',
    'not_found',
    'not_found',
  ]);

  // Eve starts a consent, and has her victim follow its link.
  const lured = await returnOf('eve', 'victim');
  await refused(site.consents.finish({ url: lured, subject: 'victim' }), 'permission_denied', /another subject/);
  await refused(site.consents.finish({ url: lured, subject: 'eve' }), 'not_found');

  const late = await returnOf('late');
  const database = openDatabase(service.home);
  await sql`update pending_consents set expires_at = '2000' where subject = 'late'`.execute(database);
  await database.destroy();
  await refused(site.consents.finish({ url: late, subject: 'late' }), 'not_found');
  for (const subject of ['eve', 'victim', 'late']) expect(await service.owner.secrets.list({ subject })).toEqual([]);
});

test("a callback with another's code or issuer, or with a refusal, stores nothing and says why", async () => {
  const changed = async (name, value) => {
    const url = new URL(await returnOf('cy'));
    url.searchParams.set(name, value);
    return site.consents.finish({ url: url.href, subject: 'cy' });
  };
  const stolen = new URL(await returnOf('victim')).searchParams.get('code');
  await refused(changed('code', stolen), 'consent_failed', /invalid_grant/);
  await refused(changed('iss', 'https://other.example.test'), 'consent_failed', /"iss"/);
  await refused(changed('error', 'access_denied'), 'consent_denied');
  await refused(changed('error', '<script>'), 'consent_failed', /no known cause/);
  expect(await site.subjects.credentials('cy', { policy: 'assistant' })).toEqual([
    { credential: 'mail', secret: 'mail-token', state: 'missing', account: null, connectable: true },
  ]);
  await expect(createFor('cy')).rejects.toMatchObject({ fix: 'outkey connect mail --policy assistant --subject cy' });
});

test('a consent that could give a key to the wrong people does not start', async () => {
  await service.apply({ ...policyOf({ perSubject: false }), name: 'shared' });
  const wanted = { policy: 'shared', credential: 'mail', redirectUrl: REDIRECT };
  const shared = await operator({ policies: ['shared'] });
  await refused(shared.consents.start(wanted), 'permission_denied');
  await refused(shared.consents.start({ ...wanted, subject: 'ada' }), 'invalid_input', /is shared/);
  await refused(service.owner.consents.start({ ...wanted, policy: 'assistant' }), 'invalid_input', /Each subject/);
  await refused(start('ada', { policy: { text: 'version: 1\nname: a', file: 'a' } }), 'permission_denied');
  for (const redirectUrl of ['http://site.example.test/', 'javascript:1', `${REDIRECT}#a`, 'none'])
    await refused(start('ada', { redirectUrl }), 'invalid_input');

  const url = await returnOf('guarded');
  await service.owner.guardrails.set(`version: 1\nname: rails\nrules: [{ deny: '${openId.issuer}/**' }]`);
  onTestFinished(() => service.owner.guardrails.remove());
  await refused(site.consents.finish({ url, subject: 'guarded' }), 'consent_failed', /guardrails/);
  expect(await service.owner.secrets.list({ subject: 'guarded' })).toEqual([]);
});

test('a second account never silently replaces the first', async () => {
  const [first, rival] = [await returnOf('dan', 'work'), await returnOf('dan', 'home')];
  await site.consents.finish({ url: first, subject: 'dan' });
  await refused(
    site.consents.finish({ url: rival, subject: 'dan' }),
    'conflict',
    /work@example.test.*home@example.test/,
  );
  const id = await createFor('dan');
  expect(await whoIs(id)).toBe('work');
  expect(await connect('dan', 'work')).toMatchObject({ account: 'work@example.test' });
  await connect('dan', 'home', { replace: true });
  await expect.poll(() => whoIs(id), PATIENTLY).toBe('home');

  await service.owner.secrets.set('mail-token', 'set-by-hand', { subject: 'hand' });
  await refused(start('hand'), 'conflict', /nothing can tell/);
});

test('when access lapses, the agent, the builder and the listing are told, until the user connects again', async () => {
  await connect('fay');
  const [id, ada] = [await createFor('fay'), await connect('gil').then(() => createFor('gil'))];
  expect(await whoIs(id)).toBe('fay');
  hook.status = 503;
  await (await openId.provider.Grant.find(issued.findLast(({ accountId }) => accountId === 'fay').grantId)).destroy();
  await expect
    .poll(() => service.fetchAs(id, `${API}/me`), PATIENTLY)
    .toMatchObject({
      status: 403,
      body: expect.stringMatching(/consent_lapsed.*the user must connect again/s),
    });
  const asked = grantErrors.length;
  await refused(createFor('fay'), 'consent_lapsed');
  expect(await whoIs(ada)).toBe('gil');
  expect(await service.cli(['secret', 'list', '--lapsed'])).toMatch(
    /^NAME.*\nmail-token +fay .* lapsed at .*: connect again$/,
  );

  await expect.poll(() => hook.calls.length, PATIENTLY).toBe(1);
  await service.restart(() => void (hook.status = 204));
  await expect.poll(() => hook.calls.length, PATIENTLY).toBe(2);
  const events = hook.calls.map(({ body, headers }) => new Webhook(WEBHOOK_KEY).verify(body, headers));
  const data = { tenant: 'default', subject: 'fay', secret: 'mail-token', account: 'fay@example.test' };
  expect(events[1]).toMatchObject({
    type: 'consent.lapsed',
    data: { ...data, policy: 'assistant', credential: 'mail' },
  });
  expect(new Set(hook.calls.map(({ headers }) => headers['webhook-id'])).size).toBe(1);
  expect([await whoIs(id), grantErrors.length]).toEqual([expect.stringContaining('consent_lapsed'), asked]);

  await connect('fay');
  expect([await whoIs(id), await service.owner.secrets.list({ lapsed: true })]).toEqual(['fay', []]);
});

test('a refresh token that rotates while the store is down outlasts the daemon, and the spent one is not sent', async () => {
  await connect('hal');
  const id = await createFor('hal');
  const database = openDatabase(service.home);
  onTestFinished(() => database.destroy());
  beforeRefresh = async () => {
    beforeRefresh = undefined;
    await sql`create trigger down before update on secrets begin select raise(abort, 'down'); end`.execute(database);
  };
  const asked = grantErrors.length;
  expect((await service.fetchAs(id, `${API}/me`)).status).toBe(500);
  await service.restart(async () => {
    const [file] = readdirSync(service.home.rotations);
    expect(readFileSync(join(service.home.rotations, file), 'utf8')).not.toContain(issued.at(-1).jti);
    await sql`drop trigger down`.execute(database);
  });
  expect([await whoIs(id), grantErrors.length, readdirSync(service.home.rotations)]).toEqual(['hal', asked, []]);
});

test("an MCP server's provider is discovered once, and its token is for that server alone", async () => {
  const notes = { policy: 'notes', credential: 'notes' };
  mcpMetadata = { resource: 'https://other.example.test/mcp', authorization_servers: [openId.issuer] };
  await refused(start('ivy', notes), 'consent_failed', /describes another server/);
  mcpMetadata = { resource: MCP, authorization_servers: [`${openId.issuer}/other`] };
  await refused(start('ivy', notes), 'consent_failed', /no OAuth metadata/);
  mcpMetadata = { resource: MCP, authorization_servers: ['http://mcp.example.test'] };
  await refused(start('ivy', notes), 'consent_failed', /not an https URL/);

  mcpMetadata = { resource: MCP, authorization_servers: [openId.issuer] };
  expect(await connect('ivy', 'ivy', notes)).toMatchObject({ secret: 'notes-token', account: null, missingScopes: [] });
  mcpMetadata = { resource: MCP, authorization_servers: ['https://mcp.example.test'] };
  expect(await whoIs(await createFor('ivy', 'notes'), MCP)).toBe(`ivy ${MCP}`);
  await refused(start('ivy', notes), 'conflict');
});
