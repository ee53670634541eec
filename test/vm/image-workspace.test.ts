// The jail around the programs that handle an image, which must hold even if one of them has a flaw.
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { withWorkspace } from '../../orchestrator/templates/oci/workspace.ts';

function inWorkspace(use, signal = new AbortController().signal) {
  const folder = mkdtempSync(join(tmpdir(), 'outkey-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const as = (run, confinement) => async (script) =>
    String(await run({ label: 'sh', ...confinement }, ['sh', '-ec', script])).trim();
  return withWorkspace({ folder, sizeMiB: 16, signal }, (run) =>
    use({ folder, asRoot: as(run, { capabilities: ['CHOWN', 'DAC_OVERRIDE'] }), asNobody: as(run, {}) }),
  );
}

test("a jailed program can write only to the workspace, and has none of the host's files, variables or network", async () => {
  vi.stubEnv('SOME_KEY', 'value');
  onTestFinished(() => vi.unstubAllEnvs());
  await inWorkspace(async ({ folder, asRoot, asNobody }) => {
    const writable = await asRoot(`touch made; awk '$4 ~ /^rw/ { print $2, $4 }' /proc/mounts`);
    expect(writable).toMatch(/^\/work rw,nosuid,nodev,noexec\S*$/);
    expect(existsSync(join(folder, 'mount/work/made'))).toBe(false);
    expect(await asRoot(`test ! -e ${folder}; test ! -e /etc/passwd; echo "[$SOME_KEY]"`)).toBe('[]');
    expect(await asRoot("awk -F: 'NR > 2 { print $1 }' /proc/net/dev")).toBe('lo');
    expect(await asRoot('grep CapEff /proc/self/status')).toMatch(/\s0+3$/);
    expect(await asNobody('id -u; grep CapEff /proc/self/status')).toMatch(/^65534\nCapEff:\s0+$/);
  });
});

test('a program that never ends is stopped by the signal', async () => {
  const stop = new AbortController();
  await inWorkspace(async ({ asRoot }) => {
    const endless = asRoot('touch started; sleep 9999 & sleep 9999');
    await asRoot('until test -e started; do sleep 0.1; done');
    stop.abort();
    await expect(endless).rejects.toThrow('aborted');
  }, stop.signal);
});
