// Which keys the guest's build trusts, with the real mmdebstrap and a mirror of our own.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { debootstrap } from '../../guest-image/debian.ts';
import { DEBIAN_KEYS } from '../../guest-image/image.ts';

test("the build trusts the keys that are shipped, and is not tied to the host's keyring", async () => {
  const scratch = mkdtempSync(join(tmpdir(), 'outkey-keys-'));
  onTestFinished(() => rmSync(scratch, { recursive: true }));
  const mirror = createServer((_, response) => response.writeHead(404).end());
  await once(mirror.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void mirror.close());
  const url = `http://127.0.0.1:${mirror.address().port}/debian`;
  // mmdebstrap itself writes this, on a host that has that keyring and gpg.
  const source = `deb [signed-by="/usr/share/keyrings/debian-archive-keyring.gpg"] ${url} trixie main`;
  const build = { scratch, env: { OUTKEY_DEBIAN_MIRROR: source }, report() {}, signal: new AbortController().signal };
  const look = `--setup-hook=cat "$1/etc/apt/sources.list" "$MMDEBSTRAP_APT_CONFIG" >${scratch}/seen`;

  await expect(debootstrap(build, join(scratch, 'root'), ['--variant=extract', look])).rejects.toThrow('404');
  const seen = readFileSync(join(scratch, 'seen'), 'utf8');
  expect(seen).toContain(`deb ${url} trixie main`);
  const [, keyring] = seen.match(/Dir::Etc::Trusted "(.*)"/);
  const keys = execFileSync('gpg', ['--homedir', scratch, '--quiet', '--with-colons', '--show-keys', keyring]);
  const trusted = [...String(keys).matchAll(/^pub:.*?^fpr:+(\w+)/gms)].map(([, fingerprint]) => fingerprint);
  const stated = readFileSync(DEBIAN_KEYS, 'utf8').match(/^[\dA-F]{40}(?= )/gm);
  expect(stated).toHaveLength(3);
  expect(trusted.toSorted()).toEqual(stated.toSorted());
});
