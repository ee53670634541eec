// What Outkey reads back from its own home, and from an export.
import assert from 'node:assert/strict';
import { generateKeyPairSync, hash } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text as textOf } from 'node:stream/consumers';
import fc from 'fast-check';
import { afterAll } from 'vitest';
import { tenantExportText, verifyTenantExport } from '../../broker/audit/export/tenant-format.ts';
import { sign } from '../../broker/audit/sign/signed-head.ts';
import { verify } from '../../broker/audit/sign/verify.ts';
import { OutkeyError } from '../../core/errors.ts';
import { CorruptSnapshot, parseManifest } from '../../orchestrator/snapshots/manifest.ts';
import { bytesOf, fuzz, mutated, outcomeOf, reshaped } from './fuzz.ts';

const layer = (id) => ({ id, key: 'a2V5', disk: 1, memory: 2 });
const MANIFEST = {
  ...{ version: 1, id: 'snap-b', tenant: 'default', parent: 'snap-a', createdAt: '2030-01-01T00:00:00.000Z' },
  ...{ template: 't', templateBoot: 'b', image: 'i', vmm: { name: 'qemu', version: '1', cpu: 'c' } },
  ...{ memoryBase: 'template', layers: [layer('snap-b'), layer('snap-a')] },
};
const manifest = reshaped([MANIFEST], ['../snap-a', 'snap-a\n', 2]);

fuzz(
  "a manifest is the expected snapshot's and names nothing outside its shelf, or is refused",
  2000,
  { text: fc.oneof(manifest, mutated(manifest, ['"', '../', '\\u002f', '-', 'e9', '"id":"a",'])) },
  async ({ text }) => {
    const { value, error } = await outcomeOf(() => parseManifest(text, MANIFEST), CorruptSnapshot, OutkeyError);
    if (error) return assert.ok(error.message.length < 200 && text !== JSON.stringify(MANIFEST));
    assert.deepEqual([[1, 2].includes(value.version), value.id, value.tenant], [true, 'snap-b', 'default']);
    assert.ok(value.layers.length > 0);
    for (const { id, disk, memory } of value.layers) {
      assert.equal(encodeURIComponent(id).replaceAll('.', ''), id);
      assert.ok([disk, memory].every((count) => Number.isSafeInteger(count) && count >= 0));
    }
  },
);

const { publicKey, privateKey } = generateKeyPairSync('ed25519');
let [log, prev] = ['', 'chain'];
for (const seq of [0, 1, 2]) {
  const json = JSON.stringify({ v: 1, seq, prev, type: 'start', path: '/a' });
  prev = hash('sha256', json);
  log += `${json.slice(0, -1)},"hash":"${prev}"}\n`;
}
const head = { chain: 'chain', number: 1, records: 3, hash: prev, state: 'closed' };
const checkpoint = await sign(head, { privateKey });

fuzz(
  'any change to a closed audit chain is found',
  300,
  { text: mutated([log], log.split(/(?<=\n)/)) },
  async ({ text }) => {
    const lines = text
      .split(/(?<=\n)/)
      .map((line) => ({ text: line.replace(/\n$/, ''), isTorn: !line.endsWith('\n') }));
    const { problems } = await verify([{ id: 'chain', checkpoint, lines }], publicKey, 1);
    assert.equal(problems.length === 0, text === log);
  },
);

const folder = mkdtempSync(join(tmpdir(), 'outkey-fuzz-'));
afterAll(() => rmSync(folder, { recursive: true }));
const scope = { tenant: 't', since: null, until: '2030-01-01T00:00:00.000Z' };
const coverage = { isLogIntact: true, unsignedEntries: 0, awaitsNodes: false, retentionAt: null };
const exported = await textOf(
  tenantExportText(scope, coverage, [[1, 2].map((a) => JSON.stringify({ a, b: 'b'.repeat(500) }))], { privateKey }),
);

fuzz(
  "any change to what a tenant's export says is found",
  100,
  { text: mutated([exported], exported.split(/(?<=\n)/)) },
  async ({ text }) => {
    const file = join(folder, 'export.jsonl');
    writeFileSync(file, bytesOf(text));
    const { value } = await outcomeOf(() => verifyTenantExport(file, publicKey), OutkeyError);
    // Base64 has several spellings of the last signature.
    const said = (whole) => whole.slice(0, whole.lastIndexOf('.'));
    if (value?.problems.length === 0) assert.equal(said(text), said(exported));
    else assert.notEqual(text, exported);
  },
);
