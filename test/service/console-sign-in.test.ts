// Sign-in to the console at a real OpenID provider: over HTTPS for the guards, and in a real browser for the pages.
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { request } from 'node:https';
import { connect } from 'node:tls';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { openDatabase } from '../../core/database.ts';
import { scaledTimeout } from '../../core/time-scale.ts';
import { launchBrowser } from '../support/browser.ts';
import { CLIENT_SECRET, startSite } from '../support/console-site.ts';
import { eventually } from '../support/eventually.ts';
import { signInAs } from '../support/openid.ts';
import { Service } from '../support/service.ts';
import { addTeam, ownerOf } from '../support/teams.ts';
import { POLICY } from '../support/world.ts';

const ODD_SUBJECT = '<img src=x> a&b=c/\u202e';
const CAREFUL = POLICY.replace('agent', 'careful');
const service = new Service();
const ids = {};
let site, browser, data;
/** This sees each reply of the provider's token endpoint, and may change it. */
let onTokens;

beforeAll(async () => {
  [site, browser] = await Promise.all([startSite(), launchBrowser()]);
  site.openId.provider.use(async (context, next) => {
    await next();
    if (context.path === '/token') await onTokens?.(context.body);
  });
  service.host.hasTraffic = true;
  await service.open(await site.install(service.home));
  await setClientSecret();
  await ownerOf(service).policies.apply(CAREFUL);
  data = await addTeam(service, 'data');
  ids.plain = await service.create();
  ids.odd = await service.create({ subject: ODD_SUBJECT });
  ids.careful = await service.create({ policy: 'careful', subject: 'bob' });
  ids.data = (await data.owner.create({ policy: 'agent' })).id;
});
afterEach(() => {
  onTokens = undefined;
  vi.useRealTimers();
});
afterAll(() => Promise.all([browser?.close(), site?.close(), service.close()]));

const setClientSecret = (json = {}) =>
  service.api.call('PUT', '/v1/secrets/console-client', { json: { value: CLIENT_SECRET, ...json } });
const audit = async (query) => (await service.api.call('GET', `/v1/audit?${query}`)).entries;
const lastAct = async (action) => (await audit('kinds=admin')).find((entry) => entry.action === action);
const refusal = (status, words) => ({ status, message: expect.stringContaining(words) });

describe('signing in', () => {
  test("the client's secret leaves after its record, and the sign-in's record names the account", async () => {
    let recorded;
    onTokens = async () => (recorded = await audit('secret=console-client'));
    expect(await site.signIn('ada.auditor')).toMatchObject({ actor: 'oidc:ada@example.test', isOwner: false });
    expect(recorded).toMatchObject([{ path: '/token', rule: 'console sign-in', status: null }]);
    expect(await lastAct('console.sign-in')).toMatchObject({
      actor: 'oidc:ada@example.test',
      details: { iss: site.openId.issuer, sub: 'ada.auditor', group: 'auditor', role: 'auditor' },
    });
  });

  test('a secret that is sealed to other hosts, or is wrong, signs nobody in', async () => {
    onTestFinished(() => setClientSecret({ hosts: ['auth.localhost'] }));
    await setClientSecret({ value: 'another-made-up-secret' });
    expect(await site.signIn('ada.admin')).toMatchObject(refusal(503, 'invalid_client'));
    onTokens = vi.fn();
    await setClientSecret({ hosts: ['api.example.test'] });
    expect(await site.signIn('ada.admin')).toMatchObject(refusal(503, 'sealed to other hosts'));
    expect(onTokens).not.toHaveBeenCalled();
  });

  test('an answer works once, for ten minutes, and only with the ticket that asked for it', async () => {
    const [own, foreign, late] = await Promise.all([1, 2, 3].map(() => site.begin('ada.admin')));
    for (const ticket of ['', foreign.ticket, `9${own.ticket}`])
      expect(await site.finish({ ...own, ticket })).toMatchObject(refusal(401, 'not started in this tab'));
    expect((await site.finish(own)).status).toBe(201);
    expect(await site.finish(own)).toMatchObject(refusal(401, 'has been used'));

    // PKCE ties a code to its own flow.
    foreign.answer.set('code', late.answer.get('code'));
    expect(await site.finish(foreign)).toMatchObject(refusal(503, 'invalid_grant'));
    vi.setSystemTime(Date.now() + 600_000);
    expect(await site.finish(late)).toMatchObject(refusal(401, 'ten minutes'));
  });

  test("strangers' sign-ins do not crowd out one that is under way", async () => {
    const own = await site.begin('ada.admin');
    for (let count = 0; count < 300; count++) await site.call('POST /sign-in');
    expect((await site.finish(own)).status).toBe(201);
  });

  test("another nonce, and another issuer's answer, are refused", async () => {
    expect(await site.finish(await site.begin('ada.admin', { nonce: 'other' }))).toMatchObject(refusal(503, '"nonce"'));
    const mixedUp = await site.begin('ada.admin');
    mixedUp.answer.set('iss', 'https://other.example.test');
    expect(await site.finish(mixedUp)).toMatchObject(refusal(503, '"iss"'));
  });

  test.each([
    [{ iss: 'https://other.example.test' }, '"iss"'],
    [{ aud: 'other' }, '"aud"'],
    [{ exp: 1 }, '"exp"'],
    [{ groups: ['admin'] }, 'signature'],
  ])('an ID token that was changed to %j is refused', async (change, words) => {
    onTokens = (tokens) => {
      const [head, body, signature] = tokens.id_token.split('.');
      const changed = { ...JSON.parse(Buffer.from(body, 'base64url').toString()), ...change };
      tokens.id_token = [head, Buffer.from(JSON.stringify(changed)).toString('base64url'), signature].join('.');
    };
    expect(await site.signIn('ada.auditor')).toMatchObject(refusal(503, words));
  });

  test('the first mapping decides, and a tenant that is missing is named without a hint at others', async () => {
    expect(await site.signIn('ada.data.auditor.approver')).toMatchObject({ role: 'approver', tenant: 'default' });
    const lost = await site.signIn('ada.dat');
    expect(lost).toMatchObject(refusal(403, 'dat does not exist'));
    expect(lost.fix).not.toContain('data');
  });

  test('only a verified address names a person, and groups may come from the userinfo endpoint', async () => {
    site.claims['eve.auditor'] = () => ({ email: 'ada@example.test', email_verified: false });
    site.claims['kim.auditor'] = (use) => use === 'id_token' && { groups: undefined, email: undefined };
    expect((await site.signIn('eve.auditor')).actor).toBe('oidc:sub=eve.auditor');
    expect(await site.signIn('kim.auditor')).toMatchObject({ actor: 'oidc:kim@example.test', role: 'auditor' });
  });
});

describe('a session', () => {
  /** Written apart from the daemon's own table. */
  const READ = /^GET \/v1\/(sandbox-tree|sandboxes(\/:id(\/checkpoints|\/taints)?)?)$/;
  const OPERATE =
    /^POST \S+:id\/(pause|resume|branch|promote|checkpoints|rollback|repository\/diff)$|\/processes|^DELETE \/v1\/sandboxes\/:id$/;
  const APPROVE = /\/v1\/approvals/;
  const AUDIT = /^GET \/v1\/(secrets|policies\S*|audit(\/summary|\/entries\S+)?)$|\/policies\S+\/explain$/;
  const MAY = {
    operator: [READ, OPERATE],
    approver: [APPROVE],
    auditor: [READ, AUDIT],
    admin: [READ, OPERATE, APPROVE, AUDIT, /\/untaint$|^(POST|DELETE) \S+\/grants/],
  };

  test.each(Object.keys(MAY))('of an %s reaches just its own routes, and is told which', async (role) => {
    const { token, routes } = await site.signIn(`ada.${role}`);
    const { paths } = await service.api.call('GET', '/openapi.json');
    const all = Object.entries(paths).flatMap(([path, methods]) =>
      Object.keys(methods).map((method) => `${method.toUpperCase()} ${path.replace(/\{(\w+)\}/g, ':$1')}`),
    );
    const reached = [];
    for (const route of all) {
      const json = route.startsWith('P') ? { '~': 1 } : undefined;
      if ((await site.call(route.replace(/:\w+/g, 'none'), token, { json })).status !== 403) reached.push(route);
    }
    expect(reached).toEqual(all.filter((route) => MAY[role].some((pattern) => pattern.test(route))));
    expect(routes.toSorted()).toEqual(reached.toSorted());
  });

  test("stays within its tenant, and an operator's within its policies", async () => {
    const listed = async (token) => (await site.call('GET /v1/sandboxes', token)).sandboxes.map(({ id }) => id);
    expect(await listed((await site.signIn('ada.operator')).token)).toEqual([ids.plain, ids.odd]);
    const { token } = await site.signIn('ada.admin');
    expect(await listed(token)).toEqual([ids.plain, ids.odd, ids.careful]);
    expect(await site.call('GET /v1/secrets', token)).not.toHaveProperty('otherTenants');
    expect((await site.call(`GET /v1/audit?sandbox=data/${ids.data}`, token)).entries).toEqual([]);
    expect((await site.call('GET /v1/sandboxes?allTenants=true', token)).status).toBe(403);
    expect((await site.call('GET /v1/sandboxes', token, { headers: { 'x-outkey-tenant': 'data' } })).status).toBe(403);
    expect((await site.call(`POST /v1/sandboxes/${ids.data}/pause`, token)).status).toBe(404);
  });

  test.each([
    ['removed from the group', () => ({ groups: [] }), 'in no group'],
    ['moved to another group', () => ({ groups: ['approver'] }), 'groups have changed'],
  ])('ends at the next check once its person is %s', async (_, change, reason) => {
    onTestFinished(() => void delete site.claims['lee.auditor']);
    const started = await site.begin('lee.auditor');
    const intervals = vi.spyOn(globalThis, 'setInterval');
    const { token } = await site.finish(started);
    const [recheck] = intervals.mock.calls.find(([, ms]) => ms === 5 * 60_000);
    intervals.mockRestore();
    const status = async () => (await site.call('GET /session', token)).status;
    // The provider rotates the refresh token each time.
    for (let count = 0; count < 2; count++) await recheck();
    expect(await status()).toBe(204);

    site.claims['lee.auditor'] = change;
    await recheck();
    expect(await status()).toBe(401);
    expect((await lastAct('console.refuse')).details.reason).toContain(reason);
  });

  test('is cut off, streams included, when its tenant is suspended or removed', async () => {
    const [team, owner] = [await addTeam(service, 'doomed'), ownerOf(service)];
    const { id } = await team.owner.create({ policy: 'agent' });
    const { token } = await site.signIn('ada.doomed');
    const processes = `/v1/sandboxes/${id}/processes`;
    const started = await site.call(`POST ${processes}`, token, { json: { command: ['cat'], stdin: true } });
    await site.open(`POST ${processes}/${started.id}/input?close=false`, token, { bytes: 'ready' });
    const stream = await site.open(`GET ${processes}/${started.id}/output`, token);
    expect(stream.status).toBe(200);
    const output = stream.text().catch(() => 'broken off');

    await owner.tenants.suspend('doomed', 'Under review.');
    expect(await site.call('GET /v1/sandboxes', token)).toMatchObject(refusal(403, 'suspended'));
    expect(await site.signIn('ada.doomed')).toMatchObject(refusal(403, 'suspended'));
    expect(await lastAct('console.refuse')).toMatchObject({ tenant: 'doomed', actor: 'oidc:ada@example.test' });
    expect(await output).toMatch(/broken off|"error"/);
    await owner.tenants.resume('doomed');
    expect((await site.call('GET /v1/sandboxes', token)).status).toBe(200);
    await owner.tenants.remove('doomed', { force: true });
    expect(await site.call('GET /v1/audit', token)).toMatchObject(refusal(403, 'removed'));
  });
});

describe('the port', () => {
  const place = () => ({ host: '127.0.0.1', port: site.port, rejectUnauthorized: false });

  test('answers only to its public name and origin, and takes no link', async () => {
    for (const host of [`localhost:${site.port}`, `127.0.0.1:${site.port}`, 'console.localhost']) {
      const [reply] = await once(request({ ...place(), headers: { host }, agent: false }).end(), 'response');
      expect(reply.resume().statusCode).toBe(403);
    }
    const from = async (origin) => (await site.call('POST /sign-in', '', { headers: { origin } })).status;
    expect([await from(site.url.replace('https', 'http')), await from(site.url)]).toEqual([403, 201]);
    const link = new URL((await service.api.call('POST', '/v1/console/links', { json: {} })).url);
    expect(link.hostname).toBe('127.0.0.1');
    expect((await site.call('POST /session', link.hash.split('=')[1])).status).toBe(401);
  });

  test('takes up a renewed certificate at a reload, unless its key does not fit', async () => {
    async function served() {
      const socket = connect(place());
      await once(socket, 'secureConnect');
      const { fingerprint } = socket.getPeerCertificate();
      socket.destroy();
      return fingerprint;
    }
    const reload = () => service.api.call('POST', '/v1/config/reload', { json: {} });
    const before = await served();
    service.home.write('console.key', 'not a key');
    await expect(reload()).rejects.toThrow('console.key cannot be used');
    expect(await served()).toBe(before);
    const { cert } = await site.certify(service.home);
    expect(await reload()).toEqual({ reloadable: [], needRestart: [] });
    expect(await served()).toBe(new X509Certificate(cert).fingerprint);
  });
});

describe('in a browser', () => {
  let page;
  const button = (name, within = page) => within.getByRole('button', { name, exact: true });
  const shows = (text, within = page) => within.getByText(text).first().waitFor();
  const rowOf = (text) => page.getByRole('row').filter({ has: page.getByText(text, { exact: true }) });
  const navigation = () => page.getByRole('navigation', { name: 'Pages' }).getByRole('link');
  const lists = (names) =>
    eventually(async () => expect(await page.getByRole('rowheader').allInnerTexts()).toEqual(names));
  const selectSubject = async (id) => (await page.getByLabel('Subject').fill(id), page.keyboard.press('Enter'));

  /** Opens a browser of its own. With `isClean`, the test fails if the page makes a call that is refused. */
  async function visit(url, { isClean = true } = {}) {
    const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 1360, height: 900 } });
    context.setDefaultTimeout(scaledTimeout(30_000));
    const complaints = [];
    context.on('weberror', (failure) => complaints.push(failure.error().message));
    context.on('response', (reply) => isClean && reply.status() === 403 && complaints.push(reply.url()));
    onTestFinished(async () => {
      await context.close();
      expect(complaints).toEqual([]);
    });
    page = await context.newPage();
    await page.goto(url);
  }

  async function enter(account, path = '/', options = {}) {
    await visit(site.url + path, options);
    await button('Sign in with auth.localhost').click();
    await signInAs(page, account);
  }

  test('an approver sees only approvals, and the log says who approved', async () => {
    await ownerOf(service).policies.apply(`${CAREFUL}  - ask: POST https://api.example.test/refunds\n`);
    await enter('grace.approver');
    await shows('Nothing is waiting');
    expect(await navigation().allInnerTexts()).toEqual(['Approvals']);
    expect((await page.context().cookies()).filter(({ domain }) => domain !== 'auth.localhost')).toEqual([]);
    const held = service.fetchAs(ids.careful, 'https://api.example.test/refunds', { method: 'POST' });
    await button('Approve').click();
    expect((await held).status).toBe(200);
    expect((await lastAct('approval.approved')).actor).toBe('oidc:grace@example.test');
    expect((await audit('host=api.example.test'))[0].approval.by).toBe('oidc:grace@example.test');

    await page.goto(`${site.url}/secrets`);
    await shows('The role approver has no Secrets page');
    await button('Sign out').click();
    await shows('You have signed out.');
  });

  test('a person in no mapped group is told so, and the refusal is recorded', async () => {
    await enter('mallory.sales', '/', { isClean: false });
    await shows('oidc:mallory@example.test is in no group that may use this console');
    await button('Sign in with auth.localhost').waitFor();
    expect(await lastAct('console.refuse')).toMatchObject({ details: { sub: 'mallory.sales' } });
  });

  test("a link to someone else's callback signs nobody in", async () => {
    await visit(`${site.url}/callback?${(await site.begin('mallory.admin')).answer}`);
    await shows('This sign-in was not started in this tab.');
    expect(page.url()).toBe(`${site.url}/`);
  });

  test('an operator has the controls of its sandboxes, and no way to the log', async () => {
    await enter('olga.operator');
    await lists([ids.odd, ids.plain]);
    expect(await navigation().allInnerTexts()).toEqual(['Sandboxes']);
    await button('Pause', rowOf(ids.plain)).click();
    await shows('paused', rowOf(ids.plain));
    await page.getByRole('link', { name: ids.plain }).click();
    await shows('It has none.');
    const views = page.getByRole('navigation', { name: 'Views' }).getByRole('link');
    expect(await views.allInnerTexts()).toEqual(['Branches', 'Checkpoints', 'Diff', 'Terminals']);
  });

  test('an auditor returns to the page that they asked for, and selects by subject', async () => {
    await enter('alan.auditor', '/sandboxes?subject=bob');
    await lists([ids.careful]);
    expect(page.url()).toBe(`${site.url}/sandboxes?subject=bob`);
    expect(await navigation().allInnerTexts()).toEqual(['Sandboxes', 'Audit', 'Policies', 'Secrets']);
    expect(await button('Pause').count()).toBe(0);
    await selectSubject(ODD_SUBJECT);
    await lists([ids.odd]);
    await shows('<img src=x> a&b=c/\\u{202e}', rowOf(ids.odd));
    expect(new URL(page.url()).searchParams.get('subject')).toBe(ODD_SUBJECT);

    await service.fetchAs(ids.odd, 'https://refused.localhost/odd');
    await service.fetchAs(ids.careful, 'https://refused.localhost/bob');
    await navigation().getByText('Audit').click();
    await shows('for bob');
    await selectSubject(ODD_SUBJECT);
    await page.getByText('for bob').first().waitFor({ state: 'detached' });
    await page.getByRole('table', { name: 'Entries' }).getByRole('link', { name: 'refused.localhost' }).click();
    await shows('<img src=x>', page.getByRole('dialog'));
    expect(await button('Is the log intact?').count()).toBe(0);
  });

  test("a tenant's admin pages through its subjects' secrets, and finds those that lapsed", async () => {
    const subjects = Array.from({ length: 26 }, (_, at) => `user-${at + 10}`);
    for (const subject of subjects) await data.owner.secrets.set('mail', `made-up-key-of-${subject}`, { subject });
    const lapse = JSON.stringify({ version: 1, at: new Date().toISOString() });
    const database = openDatabase(service.home);
    const update = database.updateTable('secrets').set({ lapse, account: 'eleven@example.test' });
    await update
      .where('name', 'like', '%user-11%')
      .execute()
      .finally(() => database.destroy());

    await enter('dana.data', '/secrets');
    await lists(['api-key', ...Array(25).fill('mail')]);
    await page.getByRole('link', { name: 'Next' }).click();
    await lists(['mail']);
    await shows('Not in the log', rowOf('user-35'));
    await page.getByLabel('Only lapsed').click();
    await shows('lapsed', rowOf('eleven@example.test'));
    await lists(['mail']);
    await page.getByRole('link', { name: 'Clear filters' }).click();
    await selectSubject('user-20');
    await lists(['mail']);
    await shows('user-20', page.getByRole('table'));
    expect(page.url()).toBe(`${site.url}/secrets?subject=user-20`);
  });

  test("the host's owner comes by link, acts on every tenant's sandboxes, and switches tenant", async () => {
    await visit((await service.api.call('POST', '/v1/console/links', { json: {} })).url);
    await lists([ids.data, ids.careful, ids.odd, ids.plain]);
    await shows('data', rowOf(ids.data));
    await button('Pause', rowOf(ids.data)).click();
    await shows('paused', rowOf(ids.data));
    await page.getByRole('link', { name: ids.data }).click();
    await shows('sandbox.pause', page.getByRole('table', { name: 'Requests and acts' }));
    await page.goBack();
    await page.getByLabel('All tenants').click();
    await lists([ids.careful, ids.odd, ids.plain]);
    await page.getByLabel('Tenant', { exact: true }).selectOption('data');
    await lists([ids.data]);
    await navigation().getByText('Secrets').click();
    await shows('api-key');
    expect(await page.getByText('console-client').count()).toBe(0);
  });
});

test('without a provider, links lead to the address of config.yaml', async () => {
  await service.restart(() => service.configure({ console: { listen: `127.0.0.1:${site.port}` } }));
  const origin = `http://127.0.0.1:${site.port}`;
  expect(await (await fetch(`${origin}/sign-in`)).json()).toEqual({ provider: null });
  const link = new URL((await service.api.call('POST', '/v1/console/links', { json: {} })).url);
  const headers = { authorization: `Bearer ${link.hash.split('=')[1]}` };
  expect(await (await fetch(`${origin}/session`, { method: 'POST', headers })).json()).toMatchObject({ isOwner: true });
});
