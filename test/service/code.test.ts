// The host's side of cells, against a guest that may say anything. test/clients has the real kernel.
import { setTimeout } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { ShownCell } from '../../clients/mcp/shown-cell.ts';
import { eventually } from '../support/eventually.ts';
import { useService } from '../support/service.ts';
import { ownerOf } from '../support/teams.ts';

const service = useService();

const create = () => ownerOf(service).create({ policy: 'agent' });
const raw = (...replies) => `raw:${replies.map((reply) => `${JSON.stringify(reply)}\n`).join('')}`;
const part = (key, text) => ({ type: 'part', key, text });
const result = (...structured) => ({ type: 'result', isMain: false, structured });
const DONE = { type: 'done' };

const running = async (sandbox) => (await sandbox.processes()).filter(({ exitCode }) => exitCode === null);

/** Resolves once the cell runs. `ended` gives its failure. */
function hang(sandbox, options) {
  return new Promise((resolve) => {
    const ended = sandbox.runCode('hang', { ...options, onOutput: () => resolve({ ended }) }).catch((error) => error);
  });
}

test('a cell streams exactly the lines of the contract, and the log has it without its code', async () => {
  const { id } = await create();
  const code = raw(
    ...[{ type: 'stdout', text: 'secret-code', more: 1 }, part('image/png', 'AA'), part('image/png', 'BB')],
    ...[part('application/json', '{"a":1}'), result('application/json')],
    ...[part('name', 'E'), part('value', 'v'), part('traceback', 't'), { type: 'error' }, DONE],
  );
  const lines = [];
  for await (const line of service.api.lines('POST', `/v1/sandboxes/${id}/code`, { json: { code } })) lines.push(line);
  expect(lines).toEqual([
    { type: 'stdout', text: 'secret-code' },
    { type: 'result', isMain: false, data: { 'image/png': 'AABB', 'application/json': { a: 1 } } },
    { type: 'error', name: 'E', value: 'v', traceback: 't' },
    { type: 'end', executionCount: 1 },
  ]);
  await service.api.call('DELETE', `/v1/sandboxes/${id}/code/missing`);
  expect(await service.actions(id)).toEqual(expect.arrayContaining(['code.run', 'code.close']));
  const log = await service.api.call('GET', `/v1/audit?sandbox=${id}&kinds=lifecycle`);
  expect(JSON.stringify(log)).not.toContain('secret-code');
});

test('what a guest sends is bounded and checked, and no failure passes for an end', async () => {
  const sandbox = await create();
  const chunk = raw({ type: 'stdout', text: 'x'.repeat(500_000) });
  const cases = [
    [raw({ type: 'stdout', text: 'a' }), 'The kernel died'],
    ['raw:nonsense\n', 'a malformed line'],
    [raw({ type: 'end', executionCount: 1 }), 'a malformed line'],
    [raw({ type: 'failure', cause: 'constructor' }), 'a malformed line'],
    [raw({ type: 'start', executionCount: 2 }), 'a second start'],
    [raw(part('__proto__', 'a'), result()), 'a malformed media type'],
    [raw(part('a/b', '{'), result('a/b')), 'malformed JSON'],
    [raw(...Array(3).fill(part('a/b', '1'.repeat(900_000))), result('a/b')), 'bytes of JSON'],
    [raw(...Array.from({ length: 65 }, (_, index) => part(`a/${index}`, ''))), 'too many parts'],
    [`raw:${'x'.repeat(100_000)}`, 'a line of more than', 11],
    [chunk, 'its output passed 16 MiB', 40],
  ];
  for (const [code, words, times = 1] of cases)
    await expect(sandbox.runCode(code, { env: { REPEAT: String(times) } })).rejects.toThrow(words);
  const deep = raw(
    part('a/b', '['.repeat(100_000) + ']'.repeat(100_000)),
    part('text/plain', 'a'),
    result('a/b'),
    DONE,
  );
  expect((await sandbox.runCode(deep)).results).toEqual([{ isMain: false, data: { 'text/plain': 'a' } }]);
  for (const options of [{ context: '../a' }, { timeoutSeconds: 0 }, { env: { 'A=': '' } }])
    await expect(sandbox.runCode('1', options)).rejects.toMatchObject({ code: 'invalid_input' });
});

test('a cell is ended when its caller leaves, at its timeout, and in a branch by the next cell', async () => {
  const sandbox = await create();
  const leaving = new AbortController();
  await hang(sandbox, { signal: leaving.signal });
  const [copy] = await sandbox.branch();
  for (const each of [sandbox, copy]) await each.runCode('1');
  expect([(await running(sandbox)).length, await running(copy)]).toEqual([1, []]);
  leaving.abort();
  expect(await sandbox.runCode('hang', { timeoutSeconds: 0.05 })).toMatchObject({ error: { name: 'TimeoutError' } });
  await eventually(async () => expect(await running(sandbox)).toEqual([]));
});

test('a cell waits out a pause, and fails with its sandbox', async () => {
  const sandbox = await create();
  const { ended } = await hang(sandbox);
  await sandbox.pause();
  await sandbox.resume();
  await sandbox.remove();
  expect(await ended).toMatchObject({ code: 'not_found', message: expect.stringContaining('was removed') });
});

test('a cell whose caller leaves during a pause is ended at the resume, and does not wake the sandbox', async () => {
  const sandbox = await create();
  const leaving = new AbortController();
  const { ended } = await hang(sandbox, { signal: leaving.signal });
  await sandbox.pause();
  leaving.abort();
  await ended;
  await setTimeout(200);
  expect((await ownerOf(service).get(sandbox.id)).info.state).toBe('paused');
  await sandbox.resume();
  await eventually(async () => expect(await running(sandbox)).toEqual([]));
});

describe('what a model is shown', () => {
  const PNG = 'iVBORw0KGgo=';
  const shown = (...results) =>
    new ShownCell({ stdout: 'out', stderr: '', executionCount: 1, results: results.map((data) => ({ data })) }).content;

  test('plots are images, and other results are text', () => {
    const html = { 'text/plain': '<IPython.core.display.HTML object>', 'text/html': '<b>' };
    expect(shown({ 'image/png': PNG, 'text/plain': '<Figure>' }, html)).toEqual([
      { type: 'text', text: JSON.stringify({ stdout: 'out', stderr: '', result: '<Figure>\n<b>' }) },
      { type: 'image', mimeType: 'image/png', data: PNG },
    ]);
  });

  test('what is no image, too large or one too many is left out', () => {
    const forms = ['nonsense', { a: 1 }, PNG.padEnd(5_000_001, 'A'), ...Array(9).fill(PNG)];
    const [{ text }, ...images] = shown(...forms.map((form) => ({ 'image/png': form })));
    expect([images.length, JSON.parse(text).note]).toEqual([8, expect.stringMatching(/^2 images were left out/)]);
  });
});
