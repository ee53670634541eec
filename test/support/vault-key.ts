import { startVault } from './vault.ts';

/** A transit key in a Vault of its own. Disabling it retires the version that has wrapped everything so far. */
export async function startVaultKey() {
  const { address, token, post, stop } = await startVault();
  await post('transit/keys/outkey');
  return {
    kms: { provider: 'vault', address, key: 'outkey' },
    token,
    async disable() {
      await post('transit/keys/outkey/rotate');
      await post('transit/keys/outkey/config', { min_decryption_version: 2 });
    },
    enable: () => post('transit/keys/outkey/config', { min_decryption_version: 1 }),
    stop,
  };
}
