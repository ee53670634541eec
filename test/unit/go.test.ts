import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { findGo, goPackage } from '../../guest-image/go.ts';

test('a Go that is too old for the agent is passed over', () => {
  const folder = mkdtempSync(join(tmpdir(), 'outkey-go-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const [old, enough] = ['1.18.1', '1.19'].map((version) => {
    writeFileSync(join(folder, version), `#!/bin/sh\necho go version go${version} linux/amd64\n`, { mode: 0o755 });
    return join(folder, version);
  });
  expect(findGo([undefined, old, join(folder, 'missing')])).toBeUndefined();
  expect(findGo([old, enough])).toBe(enough);
});

test.for([
  ['ID=ubuntu\nUBUNTU_CODENAME=jammy\n', 'golang-1.22-go'],
  ['ID=ubuntu\nUBUNTU_CODENAME=noble\n', 'golang-go'],
  ['ID=debian\nVERSION_CODENAME=trixie\n', 'golang-go'],
])('a host with %j installs %s', ([osRelease, name]) => expect(goPackage(osRelease)).toBe(name));
