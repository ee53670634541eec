import { findProgram } from '../../core/program.ts';
import { installPackages } from '../../orchestrator/host/packages.ts';
import { postgresPrograms } from './postgres.ts';

/** The programs that tests run on the host, with their packages. */
const PROGRAMS = {
  chromium: 'chromium',
  curl: 'curl',
  git: 'git',
  gpg: 'gpg',
  openssl: 'openssl',
  python3: 'python3',
  'mkfs.xfs': 'xfsprogs',
  ssh: 'openssh-client',
  rsync: 'rsync',
  zsh: 'zsh',
  fish: 'fish',
  'systemd-analyze': 'systemd',
};

export async function setup() {
  const missing = Object.entries(PROGRAMS).flatMap(([name, pkg]) => (findProgram(name) ? [] : pkg));
  await installPackages([...missing, ...(postgresPrograms() ? [] : ['postgresql'])], (line) =>
    process.stderr.write(`${line}\n`),
  );
}
