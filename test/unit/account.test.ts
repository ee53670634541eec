import { expect, test } from 'vitest';
import { accountOf } from '../../broker/consent/account.ts';

const client = { tokenUrl: 'https://auth.test/token' };
const granted = { reply: { access_token: 'access-1', user: { id: 7, refresh_token: 'refresh-1' } } };

test("a token never becomes an account's name or id, since the name is stored in the clear", async () => {
  const named = await accountOf({ client, account: { id: ['user.id'], name: 'access_token' } }, granted);
  expect(named.name).toBe('7');
  await expect(accountOf({ client, account: { id: ['user.refresh_token'] } }, granted)).rejects.toThrow('has no');
});
