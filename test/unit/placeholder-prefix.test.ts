import { randomInt } from 'node:crypto';
import { expect, test, vi } from 'vitest';
import { createPlaceholder } from '../../broker/secrets/placeholder.ts';
import { Secret } from '../../core/secret.ts';

vi.mock('node:crypto', async (original) => ({ ...(await original()), randomInt: vi.fn(() => 0) }));

test("a placeholder that happens to spell a vendor's prefix is drawn again", () => {
  for (const letter of 'BSA') randomInt.mockReturnValueOnce(parseInt(letter, 36) + 26);
  expect(createPlaceholder(new Secret('a password!?'))).toBe('0'.repeat(12));
  expect(randomInt).toHaveBeenCalledTimes(24);
});
