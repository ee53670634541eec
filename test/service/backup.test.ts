// test/vm/backup.test.ts restores real guests. This is about the audit log in a backup.
import { copyFileSync, readdirSync, rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createTestHome } from '../support/home.ts';
import { useService } from '../support/service.ts';

const service = useService();

test('a backup names an audit chain that is missing, and a restore one that was cut short', async () => {
  const { home } = service;
  await service.restart();
  const [oldest] = readdirSync(home.audit)
    .filter((name) => statSync(join(home.audit, name)).size > 0)
    .sort();
  const whole = join(home.root, 'whole');
  expect(await home.run(['backup', whole])).toMatchObject({ code: 0 });

  rmSync(join(home.audit, oldest));
  const missing = await home.run(['backup', join(home.root, 'lacking')]);
  expect(missing).toMatchObject({ code: 1, stderr: expect.stringMatching(`${oldest} .*file is missing`) });

  truncateSync(join(whole, 'audit', oldest));
  const next = createTestHome();
  onTestFinished(() => next.remove());
  copyFileSync(home.masterKey, next.masterKey);
  expect(await next.run(['restore', whole])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(`${oldest} .*cut off`),
  });
});
