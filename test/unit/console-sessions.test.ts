import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Sessions } from '../../orchestrator/frontends/console/sessions.ts';

const MINUTE_MS = 60_000;
const actor = { tenant: 'default', name: 'console:ada' };
let sessions;

beforeEach(() => {
  vi.useFakeTimers();
  sessions = new Sessions();
});
afterEach(() => vi.useRealTimers());

const signIn = () => sessions.signIn(sessions.invite(actor).code).token;

test('a code lasts two minutes', () => {
  const [early, late] = [sessions.invite(actor), sessions.invite(actor)];
  vi.advanceTimersByTime(2 * MINUTE_MS - 1);
  expect(sessions.signIn(early.code).actor).toBe(actor);
  vi.advanceTimersByTime(1);
  expect(() => sessions.signIn(late.code)).toThrow('expired');
});

test('an idle session ends after an hour, and its open replies with it', () => {
  const token = signIn();
  const reply = { destroy: vi.fn() };
  sessions.use(token).replies.add(reply);
  vi.advanceTimersByTime(60 * MINUTE_MS);
  expect(reply.destroy).toHaveBeenCalled();
  expect(() => sessions.use(token)).toThrow('ended');
});

test("a hidden tab's count does not keep a session from going idle", () => {
  const token = signIn();
  vi.advanceTimersByTime(59 * MINUTE_MS);
  expect(sessions.find(token).actor).toBe(actor);
  vi.advanceTimersByTime(MINUTE_MS);
  expect(() => sessions.find(token)).toThrow('ended');
});

test('a busy session ends after eight hours', () => {
  const token = signIn();
  for (let halfHours = 0; halfHours < 16; halfHours++) {
    expect(sessions.use(token).actor).toBe(actor);
    vi.advanceTimersByTime(30 * MINUTE_MS);
  }
  expect(() => sessions.use(token)).toThrow('ended');
});

test('a person whose groups cannot be read again has an hour', () => {
  const { token } = sessions.open({ actor: { ...actor, kind: 'person' } });
  vi.advanceTimersByTime(59 * MINUTE_MS);
  sessions.use(token);
  vi.advanceTimersByTime(MINUTE_MS);
  expect(() => sessions.use(token)).toThrow('ended');
});
