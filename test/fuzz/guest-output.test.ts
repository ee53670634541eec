// What comes back from a guest as its work: a cell's output, a copied tree, a bundle, a patch and a build's log.
import assert from 'node:assert/strict';
import { hash } from 'node:crypto';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { deflateSync } from 'node:zlib';
import fc from 'fast-check';
import { CopyReport } from '../../clients/cli/copy/report.ts';
import { unpackTree } from '../../clients/cli/copy/unpack.ts';
import { filesOf } from '../../clients/console/tasks/patch.ts';
import { Git } from '../../clients/sdk/repository/git.ts';
import { changesBetween } from '../../clients/sdk/repository/local.ts';
import { withQuarantine } from '../../clients/sdk/repository/quarantine.ts';
import { OutkeyError } from '../../core/errors.ts';
import { BuildLog } from '../../orchestrator/frontends/e2b/builds/log.ts';
import { encodeLine, toLine } from '../../orchestrator/frontends/e2b/interpreter/events.ts';
import { readReplies } from '../../orchestrator/runtime/guest/cells.ts';
import { archives } from './archives.ts';
import { bytesOf, chunkSizes, chunksOf, fuzz, mutated, outcomeOf, reshaped } from './fuzz.ts';

const CELL = [
  { type: 'start', executionCount: 1 },
  { type: 'stdout', text: 'a\u2028\u00e9\n' },
  { type: 'part', key: 'text/plain', text: "'x'" },
  { type: 'part', key: 'application/json', text: '{"a":[1]}' },
  { type: 'result', isMain: true, structured: ['application/json'] },
  { type: 'part', key: 'name', text: 'KeyError' },
  { type: 'error' },
  { type: 'done' },
];
const asLines = (json) =>
  Buffer.from(
    [JSON.parse(json)]
      .flat()
      .map((line) => `${JSON.stringify(line)}\n`)
      .join(''),
  ).toString('latin1');

async function repliesTo(chunks) {
  const events = chunks.map((data) => ({ type: 'stdout', offset: 0, data }));
  const replies = [];
  const { error } = await outcomeOf(async () => {
    for await (const reply of readReplies(Readable.from([...events, { type: 'exit', exitCode: 0 }])))
      replies.push(reply);
  }, OutkeyError);
  return { replies, failure: error?.message };
}

fuzz(
  "a cell's output is the same however it is cut, ends only at its own end, and reaches E2B's clients as ASCII",
  200,
  {
    text: mutated(reshaped([CELL], ['failure', 'died', '__proto__']).map(asLines), ['"', '\\', '{', '[']),
    sizes: chunkSizes,
  },
  async ({ text, sizes }) => {
    const whole = await repliesTo([bytesOf(text)]);
    assert.deepEqual(await repliesTo(chunksOf(text, sizes)), whole);
    assert.ok(whole.failure !== undefined || text.includes('"done"'));
    for (const reply of whole.replies.filter(({ type }) => type !== 'context')) {
      const line = toLine(reply);
      assert.match(String(encodeLine(line)), /^[ -\x7f]*\n$/);
      assert.equal(JSON.stringify(JSON.parse(String(encodeLine(line)))), JSON.stringify(line));
    }
  },
);

fuzz(
  'a copied tree writes nothing outside its target, and leaves no link that leads out and no setuid file',
  150,
  { archive: archives('item') },
  async ({ archive }) => {
    const root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'outkey-fuzz-')));
    const [outside, target] = [join(root, 'outside'), join(root, 'target')];
    fs.mkdirSync(outside);
    function check(path) {
      const info = fs.lstatSync(path);
      if (info.isFile()) assert.equal(info.mode & 0o6000, 0);
      if (info.isSymbolicLink() && fs.existsSync(path))
        assert.ok(`${fs.realpathSync.native(path)}/`.startsWith(`${target}/`));
      if (info.isDirectory())
        for (const name of fs.readdirSync(path, 'buffer')) check(Buffer.concat([path, bytesOf('/'), name]));
    }
    try {
      await outcomeOf(() => unpackTree(Readable.from([bytesOf(archive)]), target, new CopyReport()), OutkeyError);
      assert.deepEqual(
        [fs.readdirSync(root).filter((name) => name !== 'target'), fs.readdirSync(outside)],
        [['outside'], []],
      );
      if (fs.existsSync(target)) check(Buffer.from(target));
    } finally {
      fs.rmSync(root, { recursive: true });
    }
  },
);

const idOf = (type, text) => hash('sha1', bytesOf(`${type} ${text.length}\0${text}`));
const EMPTY_TREE = idOf('tree', '');
const entryOf = (mode, name, id) => `${mode} ${name}\0${Buffer.from(id, 'hex').toString('latin1')}`;
const names = mutated(['a', '.git', 'git~1', '.gitmodules'], ['.', '/', '..', ' ', '\xe2\x80\x8c']);

/** Packs a blob and a tree, as gitformat-pack(5) says. Three bytes of header hold any size here. */
function bundleOf(tree) {
  const entry = (type, text) => [
    Buffer.of(128 | (type << 4) | (text.length & 15), 128 | ((text.length >> 4) & 127), text.length >> 11),
    deflateSync(bytesOf(text)),
  ];
  const pack = Buffer.concat([bytesOf('PACK\0\0\0\x02\0\0\0\x02'), ...entry(3, 'text'), ...entry(2, tree)]);
  return `# v2 git bundle\n${idOf('tree', tree)} refs/tags/planted\n\n${Buffer.concat([pack, hash('sha1', pack, 'buffer')]).toString('latin1')}`;
}

fuzz(
  'a bundle is refused, or brings no ref and no path that leaves the work tree',
  20,
  {
    shipment: fc
      .tuple(fc.constantFrom('100644', '120000', '160000', '40000'), names)
      .map(([mode, name]) => entryOf(mode, name, idOf('blob', 'text')))
      .chain((tree) =>
        fc.record({
          tree: fc.constant(tree),
          bundle: fc.oneof(fc.constant(bundleOf(tree)), mutated([bundleOf(tree)])),
        }),
      ),
    sizes: chunkSizes,
  },
  async ({ shipment: { tree, bundle }, sizes }) => {
    const shipment = { bundle: () => Readable.from(chunksOf(bundle, sizes)), work: idOf('tree', tree) };
    const { error } = await outcomeOf(
      async () =>
        withQuarantine(await Git.in('/'), shipment, async ({ git, tree: checked }) => {
          assert.equal(await git.text(['for-each-ref']), '');
          for (const { path } of await changesBetween(git, EMPTY_TREE, checked))
            assert.doesNotMatch(path, /(^|\/)(\.\.?|\.git)?(\/|$)/i);
        }),
      OutkeyError,
    );
    if (error) assert.match(error.message, /was refused/);
  },
);

const PATCH =
  'diff --git a/a b/a\nindex 1..2\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-x\n+++ y\ndiff --git "a/b c" "b/b c"\nnew mode 100755\n';

fuzz(
  'the console drops no line of a patch but those that a heading repeats',
  300,
  { patch: mutated([PATCH], ['diff --git ', '\n@@', '\n--- ', '\n+', '"']) },
  ({ patch }) => {
    const files = filesOf(patch);
    const lines = patch ? patch.replace(/\n$/, '').split('\n') : [];
    const shown = files.flatMap((file) => file.lines.map(({ text }) => text));
    let isInHunk = false;
    for (const line of lines) {
      isInHunk = line.startsWith('@@') || (isInHunk && !line.startsWith('diff --git '));
      if (isInHunk || !/^(diff --git|index|---|\+\+\+) /.test(line)) assert.equal(shown.shift(), line);
    }
    assert.deepEqual(shown, []);
  },
);

fuzz(
  "a build's log is the same however its output is cut, and that output names no step",
  200,
  { text: mutated(['one\nStep 7: two\r\n\nthree'], ['Finalize: ', 'x'.repeat(300)]), sizes: chunkSizes },
  ({ text, sizes }) => {
    const [whole, cut] = [[bytesOf(text)], chunksOf(text, sizes)].map((chunks) => {
      const log = new BuildLog();
      for (const chunk of chunks) log.output(chunk.toString('latin1'));
      log.end();
      return log.entries.map(({ message, step }) => ({ message, step }));
    });
    assert.deepEqual(cut, whole);
    assert.ok(whole.every(({ message, step }) => message.length <= 4096 && step === 'base'));
  },
);
