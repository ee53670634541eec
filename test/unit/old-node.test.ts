import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';

function runAs(version, script) {
  const pretend = `data:text/javascript,Object.defineProperty(process.versions,'node',{value:'${version}'})`;
  const path = join(import.meta.dirname, '../..', script);
  return spawnSync(process.execPath, ['--import', pretend, path, '--help'], { encoding: 'utf8' });
}

const { bin, engines } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8'));
const LEAST = engines.node.replace('>=', '');

test.each(
  ['scripts/bootstrap.js', bin.outkey].flatMap((script) => ['18.19.0', '20.9.0'].map((version) => [version, script])),
)('Node %s gets one line from %s', (version, script) => {
  const { status, stderr } = runAs(version, script);
  expect([status, stderr]).toEqual([
    1,
    expect.stringMatching(new RegExp(`^Outkey needs Node ${LEAST} .* is ${version}.*\n$`)),
  ]);
});

test.each([`${LEAST}.0`, '100.0.0'])('Node %s will do', (version) =>
  expect(['scripts/require-node.js', bin.outkey].map((script) => runAs(version, script).status)).toEqual([0, 0]),
);

test("an old Node can parse the command's first file, and loads nothing else before the check", () => {
  const code = readFileSync(new URL(`../../${bin.outkey}`, import.meta.url), 'utf8').replace(/^\s*\/[/*].*/gm, '');
  expect(code).not.toMatch(/\?\.|\?\?|\bawait\b|^import /m);
});
