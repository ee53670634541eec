import { expect, test, vi } from 'vitest';
import { Workspace } from '../../clients/mcp/workspace.ts';

test('a session that outlasts its sandbox is told once, and then gets another', async () => {
  using now = vi.spyOn(Date, 'now').mockReturnValue(0);
  const create = async () => ({
    id: `made at ${Date.now()}`,
    info: { expiresAt: new Date(Date.now() + 10).toISOString() },
  });
  const workspace = new Workspace({ create }, {});
  expect((await workspace.get()).id).toBe('made at 0');
  now.mockReturnValue(10);
  await expect(workspace.get()).rejects.toThrow('end of their lifetime');
  expect((await workspace.get()).id).toBe('made at 10');
});
