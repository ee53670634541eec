// The clients, fetched on the host from the registries that it is configured for. An emulated guest is slow at that.
import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { findProgram, runProgram } from '../../core/program.ts';
import { installPackages } from '../../orchestrator/host/packages.ts';

const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'outkey-test', 'clients');
export const PROGRAMS = join(import.meta.dirname, 'programs');

const fix = "Check the host's network and its configuration for that registry.";
const install = (name) => installPackages([name], (line) => process.stderr.write(`${line}\n`));

/** A folder that `fill` has filled, once for these inputs. */
async function cached(inputs, fill) {
  const folder = join(CACHE, hash('sha256', JSON.stringify(inputs)).slice(0, 16));
  if (existsSync(folder)) return folder;
  const staging = `${folder}.${process.pid}`;
  await mkdir(staging, { recursive: true });
  try {
    await fill(staging);
    await rename(staging, folder);
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
  return folder;
}

/** A folder of the .deb files that this guest lacks for `packages`, from the sources that it names. */
export async function debianPackages(guest, packages) {
  const status = await guest.sh('cat /var/lib/dpkg/status');
  const sources = await guest.sh('cat /etc/apt/sources.list');
  const folder = await cached(['apt', status, packages], async (cwd) => {
    for (const name of ['lists/partial', 'archives/partial', 'none']) await mkdir(join(cwd, name), { recursive: true });
    await writeFile(join(cwd, 'status'), `${status}\n`);
    await writeFile(join(cwd, 'sources.list'), `${sources}\n`);
    const places = {
      'State::Status': 'status',
      'State::Lists': 'lists',
      'Etc::SourceList': 'sources.list',
      'Etc::SourceParts': 'none',
      'Etc::PreferencesParts': 'none',
      State: '',
      Cache: '',
    };
    const options = Object.entries(places).map(([name, path]) => `-oDir::${name}=${join(cwd, path)}`);
    options.push('-oDir::Etc::Trusted=/usr/share/keyrings/debian-archive-keyring.gpg');
    await runProgram('apt-get', [...options, 'update'], { fix, inheritsEnv: true });
    const flags = ['--yes', '--download-only', '--no-install-recommends'];
    await runProgram('apt-get', [...options, 'install', ...flags, ...packages], { fix, inheritsEnv: true });
    for (const name of ['lists', 'archives/partial', 'archives/lock']) await rm(join(cwd, name), { recursive: true });
  });
  return join(folder, 'archives');
}

/** The same, unpacked into one tree. Nothing in it needs a maintainer's script. */
export async function debianTree(guest, packages) {
  const archives = await debianPackages(guest, packages);
  return cached(['tree', archives], async (tree) => {
    for (const name of await readdir(archives)) await runProgram('dpkg-deb', ['--extract', join(archives, name), tree]);
  });
}

/** The host's own Debian packages, unpacked into one tree. Installing a server's would start it. */
export function hostPackages(packages) {
  return cached(['host', packages], async (cwd) => {
    await runProgram('apt-get', ['download', ...packages], { cwd, fix, inheritsEnv: true });
    for (const name of await readdir(cwd)) await runProgram('dpkg-deb', ['--extract', name, '.'], { cwd });
  });
}

/** A folder of the host's own .deb files for `packages`. */
export function hostArchives(packages) {
  return cached(['debs', packages], (cwd) =>
    runProgram('apt-get', ['download', ...packages], { cwd, fix, inheritsEnv: true }),
  );
}

export async function nodeModules(packages) {
  const flags = ['--ignore-scripts', '--no-audit', '--no-fund'];
  const fill = (folder) =>
    runProgram('npm', ['install', '--prefix', folder, ...flags, ...packages], { fix, inheritsEnv: true });
  return join(await cached(['npm', packages], fill), 'node_modules');
}

/** Gives a package's manifest and tarball, as its registry has them. */
export async function npmPackage(spec) {
  const folder = await cached(['npm pack', spec], async (cwd) => {
    const npm = (...args) => runProgram('npm', [...args, spec, '--json'], { cwd, fix, inheritsEnv: true });
    await writeFile(join(cwd, 'manifest.json'), await npm('view'));
    await rename(join(cwd, JSON.parse(await npm('pack'))[0].filename), join(cwd, 'package.tgz'));
  });
  return { manifest: JSON.parse(await readFile(join(folder, 'manifest.json'))), tarball: join(folder, 'package.tgz') };
}

/** A folder for the PYTHONPATH of the guest's Python. */
export function pythonPackages(packages) {
  const target = ['--python-version=3.13', '--platform=manylinux2014_x86_64', '--only-binary=:all:', '--no-compile'];
  return hostPython(packages, target);
}

/** The same for the host's Python, unless `target` has pip's flags for another. */
export function hostPython(packages, target = []) {
  return cached(['pip', target, packages], async (folder) => {
    await runProgram('python3', ['-m', 'pip', '--version']).catch(() => install('python3-pip'));
    await runProgram('python3', ['-m', 'pip', 'install', '--target', folder, ...target, ...packages], {
      fix,
      inheritsEnv: true,
    });
  });
}

/** Gives the wheel of a package of pure Python, as its registry has it. */
export async function pythonWheel(spec) {
  const flags = ['--no-deps', '--only-binary=:all:'];
  const folder = await cached(['wheel', spec], (cwd) =>
    runProgram('python3', ['-m', 'pip', 'download', ...flags, spec], { cwd, fix, inheritsEnv: true }),
  );
  const [name] = await readdir(folder);
  return { name, path: join(folder, name) };
}

/** Compiles the Java client into `folder`. */
export async function compileJava(folder) {
  if (!findProgram('javac')) await install('default-jdk-headless');
  await runProgram('javac', ['--release', '11', '-d', folder, join(PROGRAMS, 'Client.java')]);
  return folder;
}
