// A context's way from a folder, through the request, to the daemon's tree.
import { mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { packBuild } from '../../clients/cli/dockerfile/request.ts';
import { receiveDockerfileBuild } from '../../orchestrator/frontends/rest/dockerfile-request.ts';
import { writeArchive } from '../../orchestrator/runtime/guest/archive.ts';
import { spoolContext } from '../../orchestrator/templates/spool.ts';

let top, scratch;
beforeEach(() => {
  top = mkdtempSync(join(tmpdir(), 'outkey-context-'));
  mkdirSync((scratch = join(top, 'scratch')));
});
afterEach(() => rmSync(top, { recursive: true }));

/** A list in place of a file's content is a link's target. */
async function send(sources, files) {
  for (const [name, content] of Object.entries({ Dockerfile: `FROM base\nCOPY ${sources} /to/`, ...files })) {
    const path = join(top, 'app', name);
    mkdirSync(dirname(path), { recursive: true });
    if (Array.isArray(content)) symlinkSync(content[0], path);
    else writeFileSync(path, content);
  }
  const body = await packBuild({ name: 'a' }, { file: join(top, 'app/Dockerfile'), buildArgs: {} });
  return spoolContext((await receiveDockerfileBuild(body)).context, scratch);
}

const pathsUnder = ({ children = [] }) =>
  [...children].flatMap(([name, file]) => [name, ...pathsUnder(file).map((path) => `${name}/${path}`)]);
const pathsIn = (context) => pathsUnder(context.find('.')[0].file);
const contentOf = (context, path) => text(Readable.from(context.find(path)[0].file.read()));
const named = (...names) => Object.fromEntries(names.map((name) => [name, name]));

test('only what the sources name is sent, and it lies in one file of the host', async () => {
  const files = { ...named('a.js', 'b.md', 'src/x/y', 'other/z'), 'empty.js': '', 'z.js': gzipSync('z') };
  const context = await send('*.js src/x', files);
  expect(pathsIn(context)).toEqual(['a.js', 'empty.js', 'src', 'src/x', 'src/x/y', 'z.js']);
  expect([await contentOf(context, 'src/x/y'), await contentOf(context, 'empty.js')]).toEqual(['src/x/y', '']);
  expect(context.find('*.js').map(({ file }) => file.looksLikeArchive)).toEqual([false, false, true]);
  expect(readdirSync(scratch)).toEqual(['context']);
});

test('.dockerignore is applied as Docker does, also with a byte order mark and CRLF', async () => {
  const rules = '\uFEFF.*\r\n# a\r\n/Dockerfile \r\n**/*.log\r\nbuild/\r\n!build/keep\r\nc++\r\nempty\r\n!empty/none';
  const files = named('.env', 'A.LOG', 'build/keep', 'build/out', 'c++/a', 'empty/a', 'src/a.log', 'src/build');
  const context = await send('.', { ...files, '.dockerignore': rules });
  expect(pathsIn(context)).toEqual(['A.LOG', 'build', 'build/keep', 'src', 'src/build']);
});

test('an exception elsewhere brings back nothing of an ignored folder, whatever its name', async () => {
  const files = named('a/keys/id', 'a/keys/keep.md', 'b/c', 'constructor', '^d', 'd');
  const rules = '.*\nDockerfile\n**keys\nb/**\nconstructor\n^d\n!**/keep.md';
  const context = await send('.', { ...files, '.dockerignore': rules });
  expect(pathsIn(context)).toEqual(['a', 'a/keys', 'a/keys/keep.md', 'b', 'd']);
});

test('a rule that starts with /! is an exception too', async () => {
  const context = await send('a', { ...named('a/b', 'a/c'), '.dockerignore': './a\n/!a/b\n/\n./' });
  expect(pathsIn(context)).toEqual(['a', 'a/b']);
});

test("the Dockerfile's own rules win over the context's", async () => {
  const context = await send('a b', { ...named('a', 'b'), '.dockerignore': 'a', 'Dockerfile.dockerignore': 'b' });
  expect(pathsIn(context)).toEqual(['a']);
});

test('a link leads to files of the context, and never out of it', async () => {
  const context = await send('in', { '../outside/key': 'k', 'deep/a': 'a', in: ['deep/a'], out: ['../outside'] });
  expect(await contentOf(context, 'in')).toBe('a');
  expect(pathsIn(context)).toEqual(['Dockerfile', 'deep', 'deep/a', 'in', 'out']);
  expect(() => context.find('out/key')).toThrow('The context has no out/key');
  await expect(send('in', { '.dockerignore': ['../outside/key'] })).rejects.toThrow('a link that leads out');
});

test.each([
  [{ Dockerfile: Buffer.from('FROM base', 'utf16le') }, 'is not UTF-8'],
  [{ '.dockerignore': 'a\nb[' }, '.dockerignore:2: The pattern b['],
  [{ '.dockerignore': '[z-a]' }, '.dockerignore:1: The pattern is malformed'],
  [{ '.dockerignore': 'a**/\nkeys**/*.pem' }, '.dockerignore:2: The pattern has ** within a name'],
  [{ '.dockerignore': 'keys**.pem' }, '.dockerignore:1: The pattern has ** within a name'],
])('a file that cannot be read as meant is refused: %#', (files, complaint) =>
  expect(send('.', files)).rejects.toThrow(complaint),
);

test.each([
  [{ name: 'context/../a', type: 'directory' }, 'out of place'],
  [{ name: 'context/none/a', type: 'directory' }, 'out of place'],
  [{ name: '/etc', type: 'directory' }, 'has an entry /etc'],
  [{ name: 'context/a', type: 'link', linkname: '/etc/passwd' }, 'is not a file'],
  [{ name: 'context/a', type: 'file', size: 2 ** 33 }, 'The context has more than'],
])('the daemon refuses the entry %j', (header, complaint) =>
  expect(spoolContext([{ header, content: [] }], scratch)).rejects.toThrow(complaint),
);

test.each([
  ['other', '{}', 'does not start with recipe.json'],
  ['recipe.json', '{"name":"a"}', 'dockerfile: '],
  ['recipe.json', '{"name":"a","dockerfile":{"text":"FROM base\\nONBUILD RUN a"}}', 'Dockerfile:2: ONBUILD'],
])('the daemon refuses a request that starts with %s of %s', async (name, json, complaint) => {
  const body = writeArchive([{ header: { name, type: 'file', size: json.length }, content: [Buffer.from(json)] }]);
  await expect(receiveDockerfileBuild(body)).rejects.toThrow(complaint);
});
