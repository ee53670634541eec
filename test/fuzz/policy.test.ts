import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { parse } from 'yaml';
import { decide } from '../../broker/policy/decide.ts';
import { failingTests } from '../../broker/policy/explain.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { OutkeyError } from '../../core/errors.ts';
import { tryCompile } from '../support/random-policies.ts';
import { bytesOf, fuzz, mutated, outcomeOf, reshaped } from './fuzz.ts';

const FILES = [
  '../support/every-key.yaml',
  '../../policies/billing-agent.yaml',
  '../../policies/coding-agent.yaml',
].map((path) => readFileSync(new URL(path, import.meta.url), 'utf8'));
const YAML_WORDS = [
  ': ',
  '- ',
  '&a ',
  '*a',
  '<<: ',
  '!!binary ',
  '!!set ',
  '? ',
  '[',
  '{',
  '"',
  '|\n',
  '---\n',
  '*',
  '%',
];
const VALUES = ['https://a.test/**', 'https://*/', 'https://[', '{secret}', '__proto__', '0/0s', 'a'.repeat(3000)];

async function loadsOrSaysWhy({ text }) {
  const { value: policy, error } = await outcomeOf(() => parsePolicy(text, 'p.yaml'), OutkeyError);
  if (error) {
    assert.equal(error.code, 'invalid_policy');
    const [, line] = /^p\.yaml:(\d+): ./.exec(error.message) ?? assert.fail(error.message);
    assert.ok(line <= text.split(/\r\n?|\n/).length && error.fix !== '');
    return;
  }
  // A worker is sent a copy, and must judge as its parent does.
  assert.deepEqual(failingTests(structuredClone(policy)), failingTests(policy));
}

fuzz(
  'damaged YAML loads, or is refused with its line',
  30,
  { text: mutated(FILES, YAML_WORDS).map((text) => bytesOf(text).toString()) },
  loadsOrSaysWhy,
);

fuzz(
  'a policy with misplaced values loads, or is refused with its line',
  30,
  {
    text: reshaped(
      FILES.map((text) => parse(text)),
      VALUES,
    ),
  },
  loadsOrSaysWhy,
);

fuzz(
  'a deny rule that loads refuses the very request that it spells',
  100,
  {
    path: mutated(
      ['v1/a/b', 'v1/*/b/**', 'v1/caf\xc3\xa9/%41;x/'],
      ['/', '*', '/**', '.', '%', '%2f', '%2a', '\\', ';', '\xe2\x88\x97'],
    ),
    host: fc.constantFrom('a.test', 'A.test.', 'a.test:443'),
  },
  ({ path, host }) => {
    const url = `https://${host}/${bytesOf(path)}`;
    const policy = /[?\s]/.test(url) ? undefined : tryCompile([{ allow: 'https://a.test/**' }, { deny: url }]);
    if (policy) assert.equal(decide(policy, targetOf('GET', url.replaceAll('*', 'x'))).verdict, 'deny');
  },
);
