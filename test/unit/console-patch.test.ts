import { expect, test } from 'vitest';
import { filesOf } from '../../clients/console/tasks/patch.ts';

test("a file's own text can pose neither as a header nor as another file", () => {
  const lines = ['@@ -1 +1,2 @@', '--- a/x', '+++ b/x', '+\rdiff --git a/y b/y\u2028diff --git a/z b/z'];
  const patch = [
    'diff --git a/my b/file b/my b/file',
    'index 1..2',
    '--- a/my b/file',
    '+++ b/my b/file',
    ...lines,
    '',
  ];
  expect(filesOf(patch.join('\n'))).toMatchObject([
    { path: 'my b/file', added: 2, removed: 1, lines: lines.map((text) => ({ text })) },
  ]);
});

test('a quoted name, a change of mode and text that is no patch are all shown', () => {
  expect(filesOf('')).toEqual([]);
  expect(filesOf('junk\ndiff --git "a/\\t" "b/\\t"\nnew mode 100755\n')).toMatchObject([
    { path: '?', lines: [{ text: 'junk' }] },
    { path: '\\t', lines: [{ text: 'new mode 100755' }] },
  ]);
});
