import { chmod, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { runProgram, SEARCH_PATH } from '../core/program.ts';
import { DEBIAN_KEYS, SUITE } from './image.ts';

/** If the host has Debian's keyring, mmdebstrap ties its sources to that, and Ubuntu 22.04's cannot verify Debian 13. */
const IGNORE_HOST_KEYRING = String.raw`find "$1/etc/apt" -name '*.list' -exec sed -i 's| \[signed-by="/usr/share/keyrings/debian-archive-keyring\.[a-z]*"\]||' {} +`;

/** The context for building one part of the image. */
export interface Build {
  /** Becomes the part's folder in the cache. */
  output: string;
  scratch: string;
  /** Package managers take their mirrors, proxies and certificates from these variables. */
  env: NodeJS.ProcessEnv;
  report: (line: string) => void;
  signal: AbortSignal;
}

/** Runs mmdebstrap in namespaces of its own, so that no mount or process outlives an interruption. */
export async function debootstrap(
  build: Build,
  target: string,
  options: readonly string[],
  env: NodeJS.ProcessEnv = {},
): Promise<void> {
  const confine = ['--pdeathsig=KILL', 'unshare', '--mount', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const trust = [`--keyring=${await writeKeyring(build.scratch)}`, `--setup-hook=${IGNORE_HOST_KEYRING}`];
  const common = ['--mode=root', '--format=directory', '--architectures=amd64', ...trust];
  await runProgram(
    'setpriv',
    [...confine, 'mmdebstrap', ...common, ...options, SUITE, target, ...(await findSources(build.env))],
    {
      env: { ...build.env, PATH: SEARCH_PATH, ...env, TMPDIR: build.scratch },
      label: 'mmdebstrap',
      signal: build.signal,
      fix: "Check the disk space and the network. OUTKEY_DEBIAN_MIRROR names another mirror, which must carry Debian's own signatures.",
      onLine: (line) => {
        if (/^I: (running apt|downloading|extracting|installing|cleaning)/.test(line))
          build.report(`  ${line.slice(3)}`);
      },
    },
  );
}

/** apt verifies as a user of its own, who may be unable to read the folder in which Outkey is installed. */
async function writeKeyring(folder: string): Promise<string> {
  const [, base64 = ''] = (await readFile(DEBIAN_KEYS, 'utf8')).match(/BLOCK-----\s+([\s\w+/]+)/) ?? [];
  const path = join(folder, 'debian-keys.gpg');
  await writeFile(path, Buffer.from(base64, 'base64'));
  await chmod(path, 0o644);
  return path;
}

/** Returns the configured mirror, else the host's apt mirrors. With none, mmdebstrap uses Debian's default. */
async function findSources(env: Build['env']): Promise<string[]> {
  if (env.OUTKEY_DEBIAN_MIRROR) return [env.OUTKEY_DEBIAN_MIRROR];
  const [main, security] = await Promise.all([findHostMirror('Debian', env), findHostMirror('Debian-Security', env)]);
  if (!main) return [];
  return [`deb ${main} ${SUITE} main`, ...(security ? [`deb ${security} ${SUITE}-security main`] : [])];
}

async function findHostMirror(label: string, env: Build['env']): Promise<string | undefined> {
  const targets = await runProgram('apt-get', ['indextargets', '--format', '$(REPO_URI)', `Label: ${label}`], {
    env,
  });
  return targets.toString().match(/^https?:\S+/m)?.[0];
}
