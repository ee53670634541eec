// The console's section of config.yaml, the names of people, and the limits on those who have not signed in.
import { expect, onTestFinished, test, vi } from 'vitest';
import { holderOf, tokenIdOf } from '../../core/actor.ts';
import { loadConfig } from '../../core/config.ts';
import { mappingOf, nameOf } from '../../orchestrator/auth/people.ts';
import { FailureLimit } from '../../orchestrator/frontends/console/limits.ts';
import { Sessions } from '../../orchestrator/frontends/console/sessions.ts';
import { createTestHome } from '../support/home.ts';

const group = { group: 'staff', role: 'auditor' };
const oidc = { issuer: 'https://id.example.test', clientId: 'outkey', secret: 'client', groups: [group] };
const tls = { cert: 'a.pem', key: 'a.key' };
const whole = { listen: '0.0.0.0:7400', url: 'https://Outkey.example.test:443/', ...tls, oidc };

function load(console) {
  const home = createTestHome({ console });
  onTestFinished(() => home.remove());
  return loadConfig(home).console;
}

test('the section has defaults, and may be empty', () => {
  expect(load(null)).toBeUndefined();
  expect(load({ listen: '127.0.0.1:7400' }).url).toBe('http://127.0.0.1:7400');
  expect(load(whole)).toMatchObject({
    url: 'https://outkey.example.test',
    oidc: { groupsClaim: 'groups', scopes: ['email'], groups: [{ tenant: 'default' }] },
  });
});

test.each([
  [{ oidc: undefined }, 'both TLS and sign-in'],
  [{ cert: undefined, key: undefined }, 'both TLS and sign-in'],
  [{ listen: '127.0.0.1:7400', oidc: undefined }, 'both TLS and sign-in'],
  [{ key: undefined }, 'only one of'],
  [{ listen: undefined }, 'no address'],
  [{ url: undefined }, 'No browser can reach'],
  [{ url: 'http://outkey.example.test' }, 'protocol'],
  [{ url: 'https://example.test/outkey' }, 'without a path'],
  [{ oidc: { ...oidc, issuer: 'http://id.example.test' } }, 'https URL'],
  [{ oidc: { ...oidc, groups: [] } }, 'oidc.groups'],
  [{ oidc: { ...oidc, groups: [group, group] } }, 'listed twice'],
  [{ oidc: { ...oidc, groups: [{ ...group, role: 'operator' }] } }, 'names its policies'],
  [{ oidc: { ...oidc, groups: [{ ...group, policies: ['agent'] }] } }, 'names its policies'],
])('wrong section %# is refused', (change, words) => {
  expect(() => load({ ...whole, ...change })).toThrow(new RegExp(`config.yaml:\\d.*${words}`, 's'));
});

test("no account has another's name, or that of a token", () => {
  const verified = (email) => ({ sub: '1', email, email_verified: true });
  const names = [
    ...['token:ci:tok-1', 'a:b', 'a%3Ab', 'data/ada', 'a@b.test'].map((sub) => ({ sub })),
    ...['a@b.test', 'sub=a@b.test', 'token:ci:a@b.test', '\u0430@b.test'].map(verified),
    { sub: '2', email: 'a@b.test', email_verified: 'false' },
  ].map(nameOf);
  expect(new Set(names).size).toBe(names.length);
  for (const name of names) {
    expect(name).toMatch(/^oidc:(sub=)?[\w.@+%-]+$/);
    expect([holderOf(name), tokenIdOf(name)]).toEqual([name, undefined]);
  }
  expect(() => nameOf({ sub: 'a\nb' })).toThrow('ASCII');
});

test('the claim may be one group, which is compared exactly', () => {
  const config = load(whole).oidc;
  expect(mappingOf({ sub: '1', groups: 'staff' }, config).role).toBe('auditor');
  for (const groups of ['Staff', 'ex-staff', [['staff']], { staff: true }, null])
    expect(() => mappingOf({ sub: '1', groups }, config)).toThrow('in no group');
  expect(() => mappingOf({ sub: '1' }, config)).toThrow('without the claim "groups"');
});

test('failed sign-ins hold back only their own network, for a minute', async () => {
  onTestFinished(() => void vi.useRealTimers());
  const limit = new FailureLimit();
  const succeed = (address) => limit.attempt(address, async () => 'in');
  for (let count = 0; count < 30; count++) {
    await succeed('2001:db8::1');
    await expect(limit.attempt(`2001:db8::${count}`, () => Promise.reject(new Error('no')))).rejects.toThrow(/^no$/);
  }
  await expect(succeed('2001:db8::ffff')).rejects.toMatchObject({ code: 'over_quota' });
  expect(await succeed('2001:db8:0:1::1')).toBe('in');
  vi.setSystemTime(Date.now() + 60_000);
  expect(await succeed('2001:db8::1')).toBe('in');
});

test('many networks together can fail only so often', async () => {
  const limit = new FailureLimit();
  const work = vi.fn(() => Promise.reject(new Error('no')));
  await Promise.allSettled(Array.from({ length: 1000 }, (_, at) => limit.attempt(`2001:db8:0:${at}::1`, work)));
  expect(work).toHaveBeenCalledTimes(240);
});

test('a person who keeps signing in ends only their own sessions', () => {
  const sessions = new Sessions();
  const other = sessions.open({ actor: { name: 'oidc:grace@example.test' } }).token;
  const own = Array.from({ length: 17 }, () => sessions.open({ actor: { name: 'oidc:ada@example.test' } }).token);
  expect(() => sessions.use(own[0])).toThrow('ended');
  for (const token of [other, ...own.slice(1)]) sessions.use(token);
  sessions.clear();
});
