import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** Writes a `firecracker` and a `jailer` that give these versions. The jailer logs API requests to `requests.jsonl`. */
export function writeFakeFirecracker(
  folder,
  version,
  { jailerVersion = version, suffix = '', snapshotFormat = '10.0.0' } = {},
) {
  const script = (name, text) => writeFileSync(join(folder, name + suffix), `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  mkdirSync(folder, { recursive: true });
  script('firecracker', `[ "$1" != --snapshot-version ] || exec echo v${snapshotFormat}\necho Firecracker v${version}`);
  const serve = [process.execPath, join(import.meta.dirname, 'fake-jailer.js'), join(folder, 'requests.jsonl')];
  script('jailer', `[ "$1" != --version ] || exec echo Jailer v${jailerVersion}\nexec '${serve.join("' '")}' "$@"`);
  return join(folder, `firecracker${suffix}`);
}
