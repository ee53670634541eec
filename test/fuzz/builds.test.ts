// What a template's build reads: a Dockerfile, its ignore file and context, E2B's recipe, and the guest's accounts.
import assert from 'node:assert/strict';
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { afterAll } from 'vitest';
import { readIgnoreRules } from '../../clients/cli/dockerfile/ignore.ts';
import { OutkeyError } from '../../core/errors.ts';
import { planRecipe } from '../../orchestrator/frontends/e2b/builds/recipe.ts';
import { recipeBody } from '../../orchestrator/frontends/e2b/builds/schemas.ts';
import { receiveDockerfileBuild } from '../../orchestrator/frontends/rest/dockerfile-request.ts';
import { Agent } from '../../orchestrator/runtime/guest/agent.ts';
import { writeSystemFile } from '../../orchestrator/runtime/guest/system-files.ts';
import { addUser, takeAccount } from '../../orchestrator/templates/accounts.ts';
import { BuildContext, inlineFile } from '../../orchestrator/templates/context.ts';
import { planDockerfile } from '../../orchestrator/templates/dockerfile/interpret.ts';
import { readDockerfile } from '../../orchestrator/templates/dockerfile/read.ts';
import { spoolContext } from '../../orchestrator/templates/spool.ts';
import { FakeGuest } from '../support/fake-agent.ts';
import { archives, tarOf } from './archives.ts';
import { bytesOf, chunkSizes, chunksOf, fuzz, mutated, outcomeOf, reshaped } from './fuzz.ts';

const root = mkdtempSync(join(tmpdir(), 'outkey-fuzz-'));
afterAll(() => rmSync(root, { recursive: true }));

const DOCKERFILES = [
  '# syntax=docker/dockerfile:1\nARG BASE=base\nFROM $BASE AS one\nENV A=1 B="two $A" C=${D:-x}\nRUN echo $B \\\n  && true\n',
  'FROM base\nWORKDIR /app\nUSER 1000:10\nCOPY --chown=a:b --chmod=755 src/*.js a.txt ./\nCMD ["node", "a"]\n',
  'FROM base AS a\nRUN <<-EOF\n\t#!/bin/sh\n\techo\n\tEOF\nCOPY <<"A" <<B /etc/\nx\nA\n$HOME\nB\nFROM a\nENTRYPOINT run\n',
  '# escape=`\nFROM --platform=linux/amd64 example.test/a:1\nSHELL ["sh"]\nRUN --mount=type=cache,target=/c a `\n b\nADD [a-c].txt /\n',
];
const WORDS = [
  '\\',
  '`',
  '"',
  "'",
  '$',
  '${',
  '}',
  ':-',
  '<<',
  '<<E',
  '\nE\n',
  '#',
  '--',
  '=',
  '[',
  ']',
  '*',
  '..',
  ' AS ',
];

/** Whatever a plan was made from, a guest is sent only absolute paths, and commands that have a program. */
function assertSound({ steps }) {
  for (const action of steps.flatMap(({ actions }) => actions)) {
    const path = action.path ?? action.destination ?? action.cwd ?? '/';
    assert.match(path, /^\/(?!(.*\/)?\.\.(\/|$))/s);
    if (action.kind === 'run') assert.ok(action.command.length > 0);
  }
}

fuzz(
  'a Dockerfile gives a sound plan, or is refused with its name',
  300,
  { text: mutated(DOCKERFILES, [...WORDS, '\nFROM a\n', '\nconstructor a\n']) },
  async ({ text }) => {
    const context = new BuildContext();
    context.add('src', { type: 'directory', mode: 0o755, mtime: new Date(), children: new Map() });
    for (const path of ['a.txt', 'src/b.js']) context.add(path, inlineFile('text', 0o644));
    const plan = () => planDockerfile(readDockerfile({ text, file: 'Dockerfile', buildArgs: {} }), {}, context);
    const { value, error } = await outcomeOf(plan, OutkeyError);
    if (error) assert.match(error.message, /Dockerfile/);
    else assertSound(value);
  },
);

const PATHS = ['a', 'a/b', 'a/b/c.js', 'docs', 'docs/keep.md', 'x+y'];

fuzz(
  'a .dockerignore is refused, or has every folder read in which it keeps a file',
  200,
  {
    text: mutated(
      ['a\n!a/b/*.js\n# note\n**/*.md\n!docs/keep.md\n', '*\n!/a/**\n[a-c]?\nx+y\n'],
      ['!', '**', '/', ...WORDS],
    ),
  },
  async ({ text }) => {
    writeFileSync(join(root, '.dockerignore'), text);
    const { value: rules } = await outcomeOf(() => readIgnoreRules(join(root, 'Dockerfile'), root), OutkeyError);
    for (const path of rules ? PATHS.filter((each) => !rules.ignores(each)) : []) {
      for (const folder of PATHS.filter((each) => path.startsWith(`${each}/`)))
        assert.ok(!rules.ignores(folder) || rules.mayKeepInside(folder), `${folder} hides ${path}`);
    }
  },
);

/** Reads every file of a context, which must have the size that it states. */
async function spoolAndRead(entries) {
  const folder = mkdtempSync(join(root, 'spool-'));
  async function read(file) {
    if (file.type === 'file') assert.equal((await buffer(Readable.from(file.read()))).length, file.size);
    for (const [name, child] of file.children ?? []) {
      assert.doesNotMatch(name, /^\.{0,2}$|\//);
      await read(child);
    }
  }
  try {
    const context = await spoolContext(entries, folder);
    await read(context.find('.')[0].file);
    return context;
  } finally {
    assert.ok(readdirSync(folder).every((name) => name === 'context'));
    rmSync(folder, { recursive: true });
  }
}

const RECIPE = JSON.stringify({ name: 'a', dockerfile: { text: 'FROM base\nCOPY a b* /x/\n' } });

fuzz(
  "a build's archive gives a context of plain names and whole files, or is refused",
  100,
  { archive: archives('context', [{ name: 'recipe.json', content: RECIPE }]), sizes: chunkSizes },
  async ({ archive, sizes }) => {
    await outcomeOf(async () => {
      const { context, planner } = await receiveDockerfileBuild(
        Readable.from(
          chunksOf(
            archive,
            sizes.map((size) => 8 * size),
          ),
        ),
      );
      assertSound(planner.plan({}, await spoolAndRead(context)));
    }, OutkeyError);
  },
);

const filesHash = 'a'.repeat(64);
const STEPS = [
  { type: 'ENV', args: ['A', '$HOME/"x"', 'B', '${A:-y}'] },
  { type: 'COPY', args: ['top/*', 'app', 'user', '0755'], filesHash },
  { type: 'WORKDIR', args: ['$A'] },
  { type: 'USER', args: ['root'] },
  { type: 'RUN', args: ['make', 'user'] },
];

fuzz(
  "E2B's recipe and its upload give a sound plan, or are refused",
  100,
  {
    recipe: reshaped([{ fromImage: 'base', steps: STEPS, startCmd: 'serve', readyCmd: 'true' }], ['${', '../a']),
    archive: fc.oneof(archives('top'), fc.constant(tarOf([{ name: 'top/a', content: 'a' }]))),
    isCompressed: fc.boolean(),
  },
  async ({ recipe, archive, isCompressed }) => {
    const { data } = recipeBody.safeParse(JSON.parse(recipe));
    if (!data) return;
    const path = join(root, 'upload');
    writeFileSync(path, isCompressed ? gzipSync(bytesOf(archive)) : bytesOf(archive));
    await outcomeOf(async () => {
      const { context, planner } = planRecipe(data, undefined, { pathOf: () => path }, new AbortController().signal);
      assertSound(planner.plan({}, await spoolAndRead(context)));
    }, OutkeyError);
  },
);

const FIELDS = [':', ',', '\n', '0', '-1', '1e3', '4294967296', 'app'];

fuzz(
  "an image's accounts give whole ids, or are refused",
  100,
  {
    users: mutated(['root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/app:/bin/sh\n'], FIELDS),
    groups: mutated(['root:x:0:\napp:x:1000:\nstaff:x:50:app\n'], FIELDS),
    spec: fc.constantFrom('app', 'app:staff', '1000', '7:7', 'app:0'),
  },
  async ({ users, groups, spec }) => {
    const guest = new FakeGuest({});
    const agent = new Agent(() => guest.dial());
    await writeSystemFile(agent, '/etc/passwd', users);
    await writeSystemFile(agent, '/etc/group', groups);
    const { value: account } = await outcomeOf(() => takeAccount(agent, spec), OutkeyError);
    for (const id of account ? [account.uid, account.gid] : [])
      assert.ok(Number.isInteger(id) && id >= 0 && id < 2 ** 31);
    await outcomeOf(() => addUser(agent, spec), OutkeyError);
    guest.stop();
  },
);
