import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Git } from '../../clients/sdk/repository/git.ts';
import { createTestHome } from '../support/home.ts';

test("writing a ref starts none of the repository's own hooks", async () => {
  const home = createTestHome();
  onTestFinished(() => home.remove());
  const mark = join(home.root, 'ran');
  execFileSync('git', ['init', '-q', home.root]);
  chmodSync(home.write('.git/hooks/reference-transaction', `#!/bin/sh\ntouch ${mark}\n`), 0o755);
  const git = await Git.in(home.root);
  const blob = await git.text(['hash-object', '-w', '--stdin'], 'text');

  await git.text(['update-ref', 'refs/tags/ours', blob]);
  expect(existsSync(mark)).toBe(false);
  execFileSync('git', ['-C', home.root, '-c', 'core.hooksPath=.git/hooks', 'update-ref', 'refs/tags/theirs', blob]);
  expect(existsSync(mark)).toBe(true);
});
