// What `outkey cp` does about repositories, and about being interrupted, against a server in the daemon's place.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { dirname, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { beforeEach, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { createTestHome, finish, type Result, type TestHome } from '../support/home.ts';

const ID = 'sb-0123456789abcdef';
const NOBODY = 65_534;
let home: TestHome;
let answer: RequestListener;

beforeEach(async () => {
  home = createTestHome();
  const server = createServer((request, response) =>
    request.url === '/healthz' ? response.end('{}') : answer(request, response),
  );
  await once(server.listen(home.apiSocket), 'listening');
  return () => (server.close().closeAllConnections(), home.remove());
});

const at = (path: string): string => join(home.root, path);
const sh = (script: string): string =>
  execFileSync(
    'bash',
    ['-ec', `git() { command git -c user.name=a -c user.email=a@a.test -c safe.directory='*' "$@"; }; ${script}`],
    {
      cwd: home.root,
      stdio: 'pipe',
    },
  ).toString();
const filesIn = (folder: string): string[] =>
  sh(`cd ${folder}; find . -name .git -prune -o ! -type d -printf '%P\\n' | sort`).trim().split('\n');
const guestArchive = (): Buffer => execFileSync('tar', ['-c', '-C', at('guest'), 'item']);

/** Copies `guest/item` to a place in the home. */
function copyOut(to: string): Promise<Result> {
  answer = (_, response) => response.end(guestArchive());
  return home.run(['cp', `${ID}:item/.`, at(to)]);
}

/** What is sent lands in `guest/item`. */
function copyIn(from: string): Promise<Result> {
  sh('rm -rf guest; mkdir guest');
  answer = async (request, response) => {
    const input = await buffer(request);
    if (request.method !== 'PUT') return response.end('{"subject":null,"offsets":[]}');
    execFileSync('tar', ['-x', '--no-same-owner', '--warning=none', '-C', at('guest')], { input });
    return response.end('{"leftOut":[],"lost":[],"lostCount":0}');
  };
  return home.run(['cp', at(from), `${ID}:`]);
}

function plant(...paths: string[]): void {
  for (const path of paths) {
    fs.mkdirSync(dirname(at(`guest/item/${path}`)), { recursive: true });
    fs.writeFileSync(at(`guest/item/${path}`), `#!/bin/sh\ntouch ${at('ran')}\n`, { mode: 0o755 });
  }
}

test("a guest's hooks and configuration stay behind, wherever a repository lies, and its history comes", async () => {
  sh(`git init -q guest/item; cd guest/item; git commit -q --allow-empty -m work; git branch config
    git init -q nested; git init -q --bare deep/bare; mkdir .git/modules; git init -q --separate-git-dir .git/modules/sub sub
    mkdir linked; ln -s ../deep/bare linked/.git; git config core.fsmonitor "touch ${at('ran')}"`);
  const planted = ['.git', 'nested/.git', 'deep/bare', '.git/modules/sub', 'a/.GIT', 'b/.git.', 'c/GIT~1'];
  plant(
    ...planted.map((folder) => `${folder}/hooks/pre-commit`),
    '.git/commondir',
    '.git/remotes/origin',
    '.git/branches/origin',
    '.git/rebase-merge/git-rebase-todo',
  );
  plant('a/.GIT/Config', '.gitconfig', 'src/hooks/use-thing.js', 'config');

  const { code, stderr } = await copyOut('out');
  expect([code, stderr]).toEqual([
    1,
    expect.stringContaining(`not kept: ${at('out/deep/bare/config')}: it could make git`),
  ]);
  for (const name of ['.git/hooks', '.git/config', 'sub/.git', 'linked/.git'])
    expect(stderr).toContain(`left out: ${at(`out/${name}`)} could make git`);
  expect(sh(`cd out; grep -rl '${at('ran')}' . | sort`)).toBe('./config\n./src/hooks/use-thing.js\n');
  expect(
    sh('cd out; git status -s >/dev/null; git commit -q --allow-empty -m mine; git log --format=%s config --'),
  ).toBe('work\n');
  expect(fs.existsSync(at('ran'))).toBe(false);
});

test("leaving out an ordinary repository's hooks does not fail the copy", async () => {
  sh('git init -q guest/item');
  expect(await copyOut('out')).toMatchObject({ code: 0, stderr: expect.stringContaining('.git/hooks could make git') });
});

test('hooks in the work tree are found under names that are not UTF-8', async () => {
  sh(String.raw`mkdir -p guest/item/$'r\xe9'/$'h\xe8'; touch guest/item/$'r\xe9'/{$'h\xe8'/pre-commit,code}
    git init -q out/$'r\xe9'; git -C out/$'r\xe9' config core.hooksPath $'h\xe8'`);
  expect((await copyOut('out')).stderr).toContain(String.raw`out/r\xe9/h\xe8: it could make git`);
  expect(sh('ls out/r*')).toBe('code\n');
});

test("the host's own configuration stays, and so do the hooks that it keeps in the work tree", async () => {
  sh(`git init -q out; cd out; git config core.hooksPath tools/hooks; git config include.path ../shared.cfg
    echo mine >check.sh; ln -s ../../check.sh .git/hooks/pre-push; git init -q ../guest/item`);
  const before = fs.readFileSync(at('out/.git/config'), 'utf8');
  plant('tools/hooks/pre-commit', 'shared.cfg', 'check.sh', 'tools/build.sh');
  await copyOut('out');
  expect([filesIn('out'), sh('cat out/check.sh')]).toEqual([['check.sh', 'tools/build.sh'], 'mine\n']);
  expect(fs.readFileSync(at('out/.git/config'), 'utf8')).toBe(before);

  sh('rm -r guest');
  plant('post-checkout');
  await copyOut('out/.git/hooks');
  expect(fs.existsSync(at('out/.git/hooks/post-checkout'))).toBe(false);
});

test('two copies cannot make a repository between them', async () => {
  sh('git init -q --bare guest/item; mv guest/item/HEAD guest/HEAD');
  await copyOut('out');
  sh('rm -r guest/item/*; mv guest/HEAD guest/item');
  expect((await copyOut('out')).stderr).toContain('out/HEAD: it could make git');
  expect(fs.existsSync(at('out/HEAD'))).toBe(false);
});

test.for(['SIGINT', 'SIGKILL'] as const)(
  'a copy out that %s ends leaves the old files, and nothing else',
  async (signal) => {
    home.write('out/large', 'old');
    home.write('guest/item/large', Buffer.alloc(2 ** 17, 'n'));
    answer = (_, response) => response.write(guestArchive().subarray(0, 2 ** 16));
    const child = home.spawn(['cp', `${ID}:item/.`, at('out')]);
    await eventually(() => expect(sh("find out -type f -path '*.outkey-*'")).not.toBe(''));
    child.kill(signal);
    await finish(child);
    expect(sh('cat out/large')).toBe('old');
    // Nothing can clean up after SIGKILL but the next copy.
    if (signal === 'SIGKILL') await copyOut('out');
    expect(fs.readdirSync(at('out'))).toEqual(['large']);
  },
);

test('a copy leaves alone the staging folder of one that still runs', async () => {
  home.write('guest/item/large', Buffer.alloc(2 ** 17, 'n'));
  fs.mkdirSync(at('out'));
  let finishFirst = (): unknown => undefined;
  answer = (_, response) => {
    response.write(guestArchive().subarray(0, 2 ** 16));
    finishFirst = () => response.end(guestArchive().subarray(2 ** 16));
  };
  const first = home.run(['cp', `${ID}:item/.`, at('out')]);
  await eventually(() => expect(fs.readdirSync(at('out'))).toHaveLength(1));
  expect((await copyOut('out')).code).toBe(0);
  finishFirst();
  expect([(await first).code, fs.readdirSync(at('out'))]).toEqual([0, ['large']]);
});

test('what git ignores stays out unless it is named, and none of its configuration runs', async () => {
  sh(`git init -q app; cd app; printf '.env\\nbuild/\\n*.log\\n' >.gitignore; echo private >.git/info/exclude
    mkdir -p build/deep new vendor; touch .env build/deep/out new/.env new/code private tracked.log
    git add -f tracked.log; git init -q vendor/lib; echo key >vendor/lib/.gitignore; touch vendor/lib/{key,code}
    mkdir moved; echo 'gitdir: ../.git/modules/gone' >moved/.git
    git config core.fsmonitor "touch ${at('ran')}"`);
  const { code, stderr } = await copyIn('app');
  expect([code, filesIn('guest/item')]).toEqual([
    0,
    ['.gitignore', 'new/code', 'tracked.log', 'vendor/lib/.gitignore', 'vendor/lib/code'],
  ]);
  expect(stderr).toContain(`git ignores them: ${at('app/.env')}, ${at('app/build')}, `);

  await copyIn('app/new');
  expect(filesIn('guest/item')).toEqual(['code']);
  await copyIn('app/build');
  expect(filesIn('guest/item')).toEqual(['deep/out']);
  await copyIn('app/.env');
  expect([fs.existsSync(at('guest/item')), fs.existsSync(at('ran'))]).toEqual([true, false]);
});

test("the credentials in a repository's configuration stay out, and the rest of it works", async () => {
  sh(`git init -q app; cd app; git remote add origin https://me:TOKEN@git.example.test/app.git
    git remote add other ssh://git@git.example.test/app.git; git config alias.say '!echo "a\\\\b" # c'
    git config http.https://git.example.test/.extraheader 'Authorization: basic TOKEN'
    git config url.https://TOKEN@git.example.test/.insteadOf short:; git config credential.helper '!echo password=TOKEN'
    git commit -q --allow-empty -m one; git update-ref -m 'pull https://TOKEN@git.example.test/app' refs/heads/b HEAD
    mkdir .git/modules; git init -q --separate-git-dir .git/modules/sub sub; git -C sub remote add up https://TOKEN@a.test/`);
  expect((await copyIn('app')).stderr).toContain(`left out the credentials in ${at('app/.git/config')}`);
  expect(sh('grep -rl TOKEN guest || true')).toBe('');
  expect(sh('cd guest/item; git remote get-url origin; git remote get-url other; git config alias.say')).toBe(
    `https://git.example.test/app.git\nssh://git@git.example.test/app.git\n${sh('git -C app config alias.say')}`,
  );
  await copyIn('app/.git/config');
  expect(sh('cat guest/item')).toContain('TOKEN');
});

test('a git folder that cannot be scanned for secrets stays out, and fails the copy', async () => {
  sh(`for name in broken damaged large $'r\\xe9'; do git init -q --bare app/$name; echo a | git -C app/$name hash-object -w --stdin; done
    cd app; rm -r broken/refs; truncate -s 4097M large/objects/pack/a.pack; touch large/objects/pack/a.idx plain
    mkdir damaged/objects/00; touch damaged/objects/00/${'1'.repeat(38)}`);
  const { code, stderr } = await copyIn('app');
  expect([code, sh('cd guest/item; ls | cut -c1; ls r*/HEAD | wc -l')]).toEqual([1, 'p\nr\n1\n']);
  expect(stderr).toMatch(/broken: git cannot read[^]*damaged: .* is damaged[^]*large: its history is over 4096 MiB/);
});

test("a removed submodule and a branch named objects go in, and an interrupted fetch's packs do not", async () => {
  sh(`git init -q lib; git -C lib commit -q --allow-empty -m one; git -C lib branch objects/tmp_a; git clone -q lib app; cd app
    git -c protocol.file.allow=always submodule add -q ../lib libs/a; git commit -qm add; git rm -q libs/a
    touch .git/objects/pack/{tmp_pack_a,b.pack}`);
  const { code, stderr } = await copyIn('app');
  expect([code, stderr]).toEqual([0, expect.stringMatching(/interrupted git command: \S+b.pack, \S+tmp_pack_a\./)]);
  expect(sh('cd guest/item/.git; ls objects/pack; ls modules/libs; git branch -r --list "*objects*"')).toBe(
    'a\n  origin/objects/tmp_a\n',
  );
});

test("root asks git as the repository's owner", async () => {
  home.write('bin/git', `#!/bin/sh\nid -u >>${at('app/.git/callers')}\nexec ${sh('type -P git').trim()} "$@"\n`);
  sh(`git init -q app; touch app/.git/callers; chown -R ${NOBODY} app; chmod 755 . bin bin/git`);
  home.env.PATH = `${at('bin')}:${home.env.PATH}`;
  expect((await copyIn('app')).code).toBe(0);
  expect(sh('head -1 app/.git/callers')).toBe(`${NOBODY}\n`);
});
