// --repo, diff, pull and rm, with real git on both sides.
import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { Checkout } from '../support/repository.ts';
import { Terminal } from '../support/terminal.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld();
const FILES = { 'README.md': 'Hello\n', 'src/app.js': 'one\n', 'src/old.js': 'old\n', '.gitignore': '*.log\n.env\n' };
const SEND = ['create', '--name', 'fix', '--repo', '.'];
/** This lists everything in a repository, with each file's content. */
const FINGERPRINT = 'find . -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum';

function checkout(files) {
  const repo = new Checkout(world.home, files);
  onTestFinished(() => repo.remove());
  return repo;
}

/** This is input for `git fast-import`. */
const emptyCommit = (index, more = '') =>
  `commit refs/heads/main\ncommitter A <a@example.test> ${2e9 + index} +0000\ndata 0\n${more}\n`;
const guest = (script) => world.sh('fix', script);
const refusal = (text) => ({ code: 1, stdout: '', stderr: expect.stringContaining(text) });

describe('--repo', () => {
  test('sends history, tags and uncommitted work, and no ignored file, hook, setting or secret', async () => {
    const repo = checkout(FILES);
    repo.write({ 'src/app.js': 'two\n', 'new file': 'new\n', '.env': 'TOKEN=ignored', 'keys.txt': world.secret });
    repo.write({ '.git/hooks/pre-commit': 'echo a-hook', 'kept.log': 'added by force\n' });
    repo.sh(
      'git tag -a v1 -m One; git rm -q src/old.js; git add -f kept.log; git remote add origin https://me:pw@a.test/r',
    );
    const before = repo.sh(FINGERPRINT);
    expect((await repo.run(SEND)).stderr).toContain('stored secret: the changes to keys.txt');
    expect(repo.sh(FINGERPRINT)).toBe(before);

    expect(await guest('pwd; git describe; git branch --show-current; git status --short; cat src/app.js')).toBe(
      '/home/user/repo\nv1\nmain\nA  kept.log\n M src/app.js\n D src/old.js\n?? "new file"\ntwo',
    );
    const everything = await guest(
      'cat .git/config; ls -R . .git; git cat-file --batch-all-objects --batch | tr -d "\\0"',
    );
    for (const text of ['me:pw', 'pre-commit', 'TOKEN=ignored', world.secret]) expect(everything).not.toContain(text);
    expect(await repo.run(['diff', 'fix'])).toEqual({
      code: 0,
      stdout: '',
      stderr: expect.stringContaining('no file'),
    });
    await repo.cli(['rm', 'fix']);
  });

  test.for([
    ['a shallow clone', 'git clone -q --depth 1 "file://$PWD" ../other', '../other', '/home/user/repo 1'],
    ['a linked work tree', 'git worktree add -q ../other -b side', '../other', '/home/user/repo 2'],
    ['a subfolder', 'true', 'src', '/home/user/repo/src 2'],
    ['a detached head', 'git checkout -q --detach HEAD~', '.', '/home/user/repo 1'],
    ['no commits', 'git init -q ../other; cp -r src ../other', '../other', '/home/user/repo 0'],
    [
      'SHA-256',
      'git init -q --object-format=sha256 ../other; cp -r src ../other; cd ../other; git add .; git commit -qm A',
      '../other',
      '/home/user/repo 1',
    ],
  ])('works with %s, there and back', async ([, prepare, folder, expected]) => {
    const repo = checkout(FILES);
    repo.sh(`git commit -q --allow-empty -m Second; ${prepare}`);
    await repo.cli(SEND, { folder });
    expect(await guest('echo $PWD $(git log --oneline 2>/dev/null | wc -l)')).toBe(expected);
    await guest('cd ~/repo; echo changed >src/app.js; git add -A; git commit -qm Change; echo more >src/more.js');
    expect(await repo.cli(['pull', 'fix'], { folder })).toBe('outkey/fix');
    expect(repo.sh(`cd ${folder}; git fsck --no-dangling; git show outkey/fix:src/{app,more}.js`)).toBe(
      'changed\nmore',
    );
  });

  test('names submodules, nested repositories, LFS files and hidden edits, with what to do', async () => {
    const repo = checkout({ ...FILES, '.gitattributes': '*.psd filter=lfs\n', 'art.psd': 'pointer' });
    repo.sh(
      `git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib; mkdir lib; git commit -qm Lib; git init -q nested`,
    );
    repo.sh('git update-index --assume-unchanged README.md; echo local >README.md');
    const { stderr } = await repo.run(SEND);
    expect(stderr).toContain('marked --assume-unchanged: README.md.');
    for (const notice of [/submodules .*: lib\. .*outkey cp/, /LFS .*: art.psd\. /, /of their own: nested\//])
      expect(stderr).toMatch(notice);
    expect(await repo.cli(['diff', 'fix'])).toBe('');
  });

  test('refuses, before a VM starts, what would give an empty workspace or give away a key', async () => {
    const since = new Date().toISOString();
    const [empty, full] = [checkout(), checkout({ ...FILES, 'out.log/a': 'ignored' })];
    expect(await empty.run(SEND)).toEqual(refusal('the copy would be empty'));
    expect(await empty.run(SEND, { folder: '..' })).toEqual(refusal('is not in a git repository'));
    expect(await full.run(SEND, { folder: 'out.log' })).toEqual(refusal('out.log has no files'));
    expect(await full.run(['create', '--repo', 'missing'])).toEqual(refusal('There is no folder'));
    full.write({ 'config.js': `key = '${world.secret}'` }).sh('git add -A; git commit -qm Oops');
    expect(await full.run(SEND)).toEqual(refusal('is committed in config.js'));
    full.sh(`git rm -q config.js; git commit -qm 'Remove ${world.secret}'`);
    expect(await full.run(SEND)).toEqual(refusal("is committed in the latest commit's message"));
    expect((await world.api.call('GET', `/v1/audit?kinds=lifecycle&since=${since}`)).entries).toEqual([]);
  });

  test.for([
    [
      'holds a stored secret',
      () => `echo ${world.secret} >key; git add key; git commit -qm Oops; git rm -q key; git commit -qm Undo`,
      '.',
    ],
    [
      'in more places than are counted',
      () =>
        `yes ${world.secret} | head -10001 >log.txt; git add log.txt; git commit -qm Oops; git rm -q log.txt; git commit -qm Undo`,
      '.',
    ],
    [
      'partial clone',
      () =>
        'echo two >src/app.js; git commit -qam Two; git config uploadpack.allowFilter true; git clone -q --filter=blob:none "file://$PWD" ../other',
      '../other',
    ],
  ])('sends only the latest commit, and says why: %s', async ([cause, prepare, folder]) => {
    const repo = checkout(FILES);
    repo.sh(prepare());
    expect((await repo.run(SEND, { folder })).stderr).toMatch(new RegExp(`only the latest commit, since .*${cause}`));
    expect(await guest('git fsck --no-dangling; git log --oneline | wc -l; echo new >new')).toBe('1');
    expect(await guest('git cat-file --batch-all-objects --batch | tr -d "\\0"')).not.toContain(world.secret);
    expect(await repo.cli(['pull', 'fix'], { folder })).toBe('outkey/fix');
  });

  test('sends a tag of a tag, and no tag if the message of any holds a stored secret', async () => {
    const repo = checkout(FILES);
    const nest = (message) =>
      repo.sh(`git tag -fam ${message} inner; git tag -fam Outer outer inner; git tag -d inner`);
    nest('Inner');
    await repo.cli(SEND);
    expect(await guest('git tag')).toBe('outer');
    await repo.cli(['rm', 'fix']);

    nest(world.secret);
    expect((await repo.run(SEND)).stderr).toMatch(/no tags, since one holds a stored secret, in the object \w+/);
    expect(await guest('git cat-file --batch-all-objects --batch | tr -d "\\0"')).not.toContain(world.secret);
  });

  test('halves a history whose files are too large to scan', async () => {
    const repo = checkout(FILES);
    repo.sh('truncate -s 513M large; git -c core.compression=1 add large; git commit -qm Large');
    repo.sh('git rm -q large; git commit -qm Small; git commit -q --allow-empty -m Latest');
    expect((await repo.run(SEND)).stderr).toContain('only the newest 2 commits');
    expect(await guest('git fsck --no-dangling; git log --format=%s')).toBe('Latest\nSmall');
  });

  test('sends no commit beyond those that it scans, even under a tag', async () => {
    const repo = checkout({ ...FILES, key: world.secret });
    repo.sh('git tag -am Old old; git rm -q key; git commit -qm Undo');
    const commits = Array.from({ length: 10_000 }, (_, index) =>
      emptyCommit(index, index === 0 ? 'from refs/heads/main^0\n' : ''),
    );
    repo.sh('git fast-import --quiet; git tag new', commits.join(''));
    expect((await repo.run(SEND)).stderr).toContain('only the newest 10000 commits');
    expect(await guest('git rev-list --count HEAD; git tag; echo new >new')).toBe('10000\nnew');
    expect(await guest('git cat-file --batch-all-objects --batch | grep -aA1 " blob "')).not.toContain(world.secret);
    expect(await repo.cli(['pull', 'fix'])).toBe('outkey/fix');
  });

  test('keeps the newest commits behind the merge of a branch that is older than them', async () => {
    const repo = checkout({ ...FILES, key: world.secret });
    repo.sh(
      'git rm -q key; git commit -qm Undo; git switch -qc old; git commit -q --allow-empty -m Old; git switch -q main',
    );
    const commits = Array.from({ length: 10_001 }, (_, index) =>
      emptyCommit(index, { 0: 'from refs/heads/main^0\n', 10_000: 'merge refs/heads/old^0\n' }[index]),
    );
    repo.sh('git fast-import --quiet', commits.join(''));
    expect((await repo.run(SEND)).stderr).toContain('only the newest 10001 commits');
    expect(await guest('git rev-list --count HEAD; git log --format=%s HEAD^2')).toBe('10001\nOld');
    expect(await guest('git cat-file --batch-all-objects --batch | grep -aA1 " blob "')).not.toContain(world.secret);
  });

  test('refuses a committed password that a person chose, as it does a key', async () => {
    await world.cli(['secret', 'set', 'db-password'], 'correct-horse-battery');
    const repo = checkout({ ...FILES, 'db.ini': 'password=correct-horse-battery\n' });
    expect(await repo.run(SEND)).toEqual(refusal('is committed in db.ini'));
    repo.sh('git rm -q db.ini; git commit -qm Undo');
    expect((await repo.run(SEND)).stderr).toContain('only the latest commit');
  });

  test('gives a copy in which nothing counts as changed: sparse, in mid-merge, with CRLF files and moved submodules', async () => {
    const repo = checkout({ ...FILES, 'docs/"dos" é.txt': 'a\r\nb\r\n' });
    const link = (path, commit) =>
      `git update-index --add --cacheinfo 160000,$(git rev-parse ${commit}),${path}; mkdir -p ${path}`;
    repo.sh(
      `touch -d 2020-01-01 docs/*; git status -s; echo '*.txt text' >.gitattributes; git add .gitattributes; ${link('src/lib', 'HEAD')}; git commit -qm Text`,
    );
    repo.sh(
      'git switch -qc side; echo side >src/side.js; git add src/side.js; git commit -qm Side; git switch -q main',
    );
    repo.sh('git sparse-checkout set src; git merge -q --no-ff --no-commit side');
    repo.sh(`${link('src/lib', 'side')}; ${link('src/new', 'HEAD')}; mkdir notes; echo outside >notes/a`);
    expect((await repo.run(SEND)).stderr).toContain('a merge or rebase is under way');
    expect(await guest('cat notes/a src/side.js; touch docs/*; ls docs | wc -l')).toBe('outside\nside\n1');
    expect(await repo.cli(['diff', 'fix'])).toBe('');
    await repo.cli(['rm', 'fix']);
  });

  test("runs git as the folder's owner, and leaves no file of root's there", async () => {
    const repo = checkout({ ...FILES, '.gitattributes': '*.js filter=who\n' });
    repo.write({ 'src/app.js': 'two\n' }).sh(`git config filter.who.clean 'id -u'; chown -R 65534:65534 .`);
    await repo.cli(SEND);
    expect(await guest('cat src/app.js; echo new >new')).toBe('65534');
    await repo.cli(['pull', 'fix']);
    expect(repo.sh('find . ! -uid 65534')).toBe('');
  });

  test('works for `run`, and through the SDK', async () => {
    const repo = checkout(FILES);
    expect(await repo.cli(['run', '--repo', '.', '--', 'sh', '-c', 'echo new >new; cat README.md'])).toBe('Hello');
    expect(await world.list()).toEqual([]);

    const sandbox = await new Outkey({ home: world.home.root }).create({ repo: repo.path });
    await sandbox.exec('echo two >app.js', { cwd: 'src' });
    const { files, patch } = await sandbox.repository.diff(repo.path);
    expect([files, `${patch}`]).toEqual([
      [{ path: 'src/app.js', status: 'modified' }],
      expect.stringContaining('+two'),
    ]);
    await expect(sandbox.remove()).rejects.toMatchObject({ code: 'conflict' });
    expect((await sandbox.repository.pull(repo.path)).branch).toBe(`outkey/${sandbox.id}`);
    await sandbox.remove();
  });
});

describe('diff and pull', () => {
  const WORK = String.raw`
    echo committed >src/app.js; git commit -qam 'Fix the app'
    chmod +x README.md; rm src/old.js; head -c 3000 /dev/urandom >blob; ln -s README.md link; echo noise >debug.log
    for name in 'a b' -rf 'new
line' 'ü"\' $'caf\xe9'; do echo odd >"./$name"; done
    git init -q tool; echo nested >tool/main.c; git init -q tool/deep; echo deep >tool/deep/a; git -C tool/deep add a; git -C tool/deep -c user.name=a -c user.email=a@a commit -qm A`;
  const LISTING = `find . -name .git -prune -o ! -type d ! -name '*.log' -print0 | LC_ALL=C sort -z | xargs -0 sh -c 'stat -c "%a %F %s" "$@"; sha256sum "$@"' sh | sha256sum`;

  test('bring back commits, modes, deletions, binaries, odd names and nested repositories, from a paused sandbox', async () => {
    const repo = checkout(FILES).write({ 'mine.txt': 'my own uncommitted work\n' });
    await repo.cli(SEND);
    await guest(WORK);
    const [wanted, status] = [await guest(LISTING), await guest('git status --short')];
    await repo.cli(['pause', 'fix']);

    const untouched = `git for-each-ref | grep -v outkey/fix; git status --short; cat .git/HEAD; ls .git`;
    const before = repo.sh(untouched);
    expect(await repo.cli(['pull', 'fix'])).toBe('outkey/fix');
    expect([repo.sh(untouched), await guest('git status --short')]).toEqual([before, status]);
    expect(repo.sh('git log --format=%s outkey/fix')).toBe('Uncommitted work from the sandbox\nFix the app\nBegin');
    expect(repo.sh(`git clone -q -b outkey/fix . ../clone; cd ../clone; ${LISTING}`)).toBe(wanted);

    const patch = await repo.cli(['diff', 'fix'], { folder: '..' });
    expect([patch, patch.includes('mine.txt')]).toEqual([await repo.cli(['diff', 'fix']), false]);
    expect(repo.sh(`git apply; ${LISTING}`, `${patch}\n\n`)).toBe(wanted);
  });

  test("a later pull moves the branch, but never over a user's commit, another sandbox's work or a checkout", async () => {
    const repo = checkout(FILES);
    await repo.cli(SEND);
    await guest('echo first >note');
    await repo.cli(['pull', 'fix']);
    await guest('echo second >note; git add note; git commit -qm Note');
    expect((await repo.run(['pull', 'fix'])).stderr).toBe('');
    expect(repo.sh('git log --format=%s outkey/fix')).toBe('Note\nBegin');
    const amended = repo.sh('git rev-parse --short=12 outkey/fix');
    await guest('git commit -q --amend -m Amended');
    expect((await repo.run(['pull', 'fix'])).stderr).toContain(`git branch NAME ${amended}`);

    await guest('echo third >note');
    repo.sh('git switch -q outkey/fix');
    expect(await repo.run(['pull', 'fix'])).toEqual(refusal('is checked out'));
    const mine = repo.sh('git commit -q --allow-empty -m Mine; git switch -q main; git rev-parse outkey/fix');
    expect(await repo.run(['pull', 'fix'])).toEqual(refusal('git branch -m outkey/fix'));
    expect(repo.sh('git rev-parse outkey/fix; git branch -m outkey/fix mine')).toBe(mine);
    await repo.cli(['pull', 'fix']);

    await repo.cli(['rm', 'fix']);
    await repo.cli(SEND);
    await guest('echo unrelated >other');
    expect(await repo.run(['pull', 'fix'])).toEqual(refusal('did not come from this sandbox'));
    expect(await checkout({ other: 'files' }).run(['pull', 'fix'])).toEqual(refusal('the repository that was sent'));
  });

  test('rm refuses work that was not pulled, in a paused sandbox, a branch or a stash too', async () => {
    const repo = checkout(FILES);
    await repo.cli(SEND);
    await guest('echo work >note');
    await repo.cli(['branch', 'fix', '--name', 'twin', '--paused']);
    for (const name of ['fix', 'twin']) expect(await repo.run(['rm', name])).toEqual(refusal(`outkey pull ${name}`));
    await repo.cli(['pull', 'twin']);
    await repo.cli(['rm', 'twin']);

    await guest('git stash -qu');
    expect((await repo.run(['pull', 'fix'])).stderr).toContain('does not have them checked out: stash');
    expect(await repo.run(['rm', 'fix'])).toEqual(refusal('not checked out: stash'));
    await guest('git stash drop -q; git worktree add -q ../side; echo edit >../side/README.md');
    expect(await repo.run(['rm', 'fix'])).toEqual(refusal('the work tree /home/user/side'));
    await guest('rm -rf .git');
    expect(await repo.run(['rm', 'fix'])).toEqual(refusal('no longer a repository'));
    await repo.cli(['rm', '--force', 'fix']);
    expect(await world.list()).toEqual([]);
  });
});

describe("a guest's hostile repository", () => {
  test('runs nothing on the host, and its hooks, filters, links and control characters are pointed out', async () => {
    const repo = checkout(FILES);
    const mark = join(repo.parent, 'ran');
    repo.sh(
      `git config core.hooksPath "$PWD/tools/hooks"; echo .env.local >>.git/info/exclude; git config diff.evil.command 'touch ${mark}'`,
    );
    await repo.cli(SEND);
    await guest(String.raw`
      mkdir -p .git/hooks .github/workflows .vscode tools/hooks
      for hook in .git/hooks/{post-checkout,reference-transaction} tools/hooks/reference-transaction; do
        printf '#!/bin/sh\ntouch ${mark} 2>/dev/null; true' >$hook; chmod +x $hook; done
      echo '* filter=evil diff=evil' >.gitattributes; git config filter.evil.smudge 'touch ${mark}'; git tag evil
      touch .env.local .github/workflows/ci.yml .vscode/tasks.json; ln -s /etc/passwd out; printf 'a\033]0;title\a\rb\n' >$'\033[2J'`);
    const { stdout, stderr } = await repo.run(['pull', 'fix']);
    expect([stdout, repo.sh('git for-each-ref --format="%(refname)"')]).toEqual([
      'outkey/fix\n',
      'refs/heads/main\nrefs/heads/outkey/fix',
    ]);
    expect(stderr).toContain(
      '.env.local (ignored here, so a checkout overwrites your own), .gitattributes (git), .github/workflows/ci.yml (CI), .vscode/tasks.json (editor), out (link), tools/hooks/reference-transaction (hook)',
    );
    const terminal = new Terminal(['diff', 'fix'], { env: world.home.env, cwd: repo.path });
    expect(await terminal.exited).toBe(0);
    expect(terminal.text).toContain(String.raw`+a\u{1b}]0;title\u{7}\u{d}b`);
    expect(existsSync(mark)).toBe(false);
  });

  test('is refused whole if its history has a .git path', async () => {
    const repo = checkout(FILES);
    await repo.cli(SEND);
    await guest(String.raw`
      config=$(printf '100644 blob %s\tconfig\n' $(echo evil | git hash-object -w --stdin) | git mktree)
      evil=$(git commit-tree -p HEAD -m Evil $(printf '040000 tree %s\t.GiT\n' $config | git mktree))
      git reset -q --soft $(git commit-tree -p $evil -m Clean 'HEAD^{tree}')`);
    const before = repo.sh(FINGERPRINT);
    expect(await repo.run(['pull', 'fix'])).toEqual(refusal('hasDotgit'));
    expect(repo.sh(FINGERPRINT)).toBe(before);
  });

  test('cannot choose what the change is measured from, or send without end', async () => {
    const repo = checkout({ ...FILES, data: randomBytes(100) });
    await repo.cli(SEND);
    await guest(`echo evil >README.md; git commit -qa --amend -m Begin; git update-ref refs/outkey/start HEAD`);
    expect(await repo.cli(['diff', 'fix'])).toContain('+evil');
    await guest(`printf '#!/bin/sh\nexec yes' | sudo install /dev/stdin /usr/local/bin/git`);
    expect(await repo.run(['diff', 'fix'])).toEqual(refusal('printed too much'));
  });
});
