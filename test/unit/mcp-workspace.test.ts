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

test('an extension reaches the main sandbox and its branches, though one refuses it, and starts none', async () => {
  const branch = { id: 'branch', extend: vi.fn() };
  const main = { info: {}, extend: vi.fn().mockRejectedValue(new Error('Too long.')), branch: async () => [branch] };
  const create = vi.fn(async () => main);
  const workspace = new Workspace({ create }, {});
  await workspace.extend(60);
  expect(create).not.toHaveBeenCalled();
  await workspace.branch(undefined, 1);
  await workspace.extend(60);
  expect([main, branch].map(({ extend }) => extend.mock.calls)).toEqual([[[60]], [[60]]]);
});
