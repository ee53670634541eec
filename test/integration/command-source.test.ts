// Secrets that a program prints. Only config.yaml can say which program.
import { existsSync, readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { readCommand } from '../../broker/secrets/sources/command.ts';
import { eventually } from '../support/eventually.ts';
import { API, bearerOf, SubjectService } from '../support/subjects.ts';

const KEY = 'sk_live_Zx81mQv7Lr0a';
const service = new SubjectService();
const RUNS = service.home.write('runs', '');
const shell = (script, more) => ({ run: ['sh', '-c', script], env: {}, ...more });
const commands = {
  plain: { run: ['printf', '%s\\r\\n\\n', `${KEY};$(id)`] },
  json: shell('echo "{\\"token\\": \\"$VALUE\\"}"', { env: { VALUE: KEY } }),
  failing: shell(`echo ${KEY}; echo ${KEY} >&2; exit 3`),
  once: shell(`echo run >>${RUNS}; [ $(wc -l <${RUNS}) = 1 ] && echo ${KEY}`),
  silent: shell('true'),
  flood: { run: ['yes'] },
  absent: { run: ['no-such-program'] },
  stranger: shell('id', { user: 'no-such-user' }),
};
const setFrom = (source, ...flags) => service.home.run(['secret', 'set', 'api-key', '--from', source, ...flags]);
const read = (command, signal = new AbortController().signal) => readCommand(command, signal);

beforeAll(() => service.openWith({ config: { sources: { commands } } }));
afterAll(() => service.close());

test.for([
  ['command:plain', `${KEY};$(id)`],
  ['command:json#token', KEY],
])('%s is sent as it was printed, and no shell reads its arguments', async ([source, value]) => {
  expect(await setFrom(source)).toMatchObject({ code: 0 });
  await service.fetchAs(await service.create(), `${API}/v1/me`);
  expect(bearerOf(service.origin.requests.at(-1))).toBe(value);
});

test.for([
  ['command:failing', 'it exited with 3'],
  ['command:silent', 'The secret is empty'],
  ['command:flood', 'it printed more than'],
  ['command:absent', 'cannot be started'],
  ['command:stranger', 'no user no-such-user'],
  ['command:constructor', 'no sources.commands.constructor'],
  ['command:echo a-value', 'not a valid source'],
])('%s is refused with its cause, and without its output', async ([source, cause]) => {
  const { code, stderr } = await setFrom(source);
  expect([code, stderr.includes(KEY), stderr]).toEqual([1, false, expect.stringContaining(cause)]);
});

test("a guest's retries do not start a failing command again", async () => {
  expect(await setFrom('command:once')).toMatchObject({ code: 0 });
  const id = await service.create();
  for (let count = 0; count < 3; count++) expect((await service.fetchAs(id, `${API}/v1/me`)).status).toBe(503);
  expect(readFileSync(RUNS, 'utf8')).toBe('run\nrun\n');
});

test('no call of the API names a source, not even for an admin or the owner', async () => {
  for (const client of [service.api, await service.client({ role: 'admin' })]) {
    for (const json of [{ from: 'command:plain' }, { value: KEY, source: 'command:plain' }])
      await expect(client.call('PUT', '/v1/secrets/other', { json })).rejects.toMatchObject({ code: 'invalid_input' });
  }
  await service.owner.secrets.set('other', 'command:plain');
  expect(await service.owner.secrets.list()).toContainEqual(expect.objectContaining({ name: 'other', source: null }));
});

test("a command runs as its user, without Outkey's variables", async () => {
  const printed = await read(shell('id -un; id -G; env | cut -d= -f1 | grep -v PWD | sort', { user: 'nobody' }));
  expect(printed.trim().split('\n')).toEqual(['nobody', '65534', 'HOME', 'PATH', 'USER']);
});

test('a command that hangs is ended with all that it has started', async () => {
  const file = service.home.write('pid', '');
  const deadline = new AbortController();
  const reading = read(shell(`sleep 1000 & echo $! >${file}; wait`), deadline.signal);
  const pid = await eventually(() => /^\d+/.exec(readFileSync(file, 'utf8'))[0]);
  deadline.abort();
  await expect(reading).rejects.toThrow('SIGKILL');
  const isAlive = () => existsSync(`/proc/${pid}`) && !readFileSync(`/proc/${pid}/stat`, 'utf8').includes(') Z ');
  await eventually(() => expect(isAlive()).toBe(false));
});
