// Asks this machine's package managers where they get packages. None of these commands uses the network.
import type { Registries } from '../../broker/policy-tools/starter.ts';
import { runProgram } from '../../core/program.ts';
import { looksRandom } from '../../core/secret.ts';
import { notify } from './output.ts';

const UUID = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/i;
/** A snapshot of Debian's archive is named by its time. */
const TIMESTAMP = /\/\d{8}T\d{6}Z(?=\/|$)/;
const OVERRIDES = { npm: 'npm_config_registry', pip: 'PIP_INDEX_URL', apt: 'OUTKEY_DEBIAN_MIRROR' };
const TIMEOUT_MS = 20_000;
const QUIET = { npm_config_update_notifier: 'false', PIP_DISABLE_PIP_VERSION_CHECK: '1', COLUMNS: '4000' };
/** pip's default index keeps its files on another host, which pip knows. */
const PIP_DEFAULTS = 'from pip._internal.models.index import PyPI; print(PyPI.simple_url, PyPI.file_storage_domain)';

export async function findRegistries(): Promise<Registries> {
  const [npm, pipHelp, pipDefaults, apt] = await Promise.all([
    ask('npm', ['config', 'get', 'registry']),
    // Unlike `pip config`, its help gives the index in force even when that is pip's default. -I ignores the current folder.
    ask('python3', ['-I', '-m', 'pip', 'install', '--help']),
    ask('python3', ['-I', '-c', PIP_DEFAULTS]),
    ask('apt-get', ['indextargets', '--no-release-info', '--format', '$(REPO_URI)']),
  ]);
  const pip = withoutTokens('pip', /^ *-i, --index-url[^(]*\(default (\S+)\)/m.exec(pipHelp)?.slice(1) ?? []);
  const [defaultIndex, filesHost] = pipDefaults.trim().split(' ');
  const { OUTKEY_DEBIAN_MIRROR: guestMirror } = process.env;
  return {
    npm: withoutTokens('npm', npm.match(/\S+/g) ?? []),
    pip,
    // A mirror keeps its files beside its index.
    pipFiles: pip
      .map((url) => url.replace(/\/+$/, ''))
      .map((url) => (url === defaultIndex ? `https://${filesHost}` : url.replace(/(?<=[^/])\/[^/]+$/, ''))),
    apt: withoutTokens('apt', [...(apt.match(/\S+/g) ?? []), ...(guestMirror ? [guestMirror] : [])]),
  };
}

/** Some registries take their key in the path, from where it would reach the policy's file and the guest. */
function withoutTokens(manager: keyof typeof OVERRIDES, urls: readonly string[]): string[] {
  const kept = urls.filter((url) => !hasTokenInPath(url));
  const fix = `Name one that needs none in ${OVERRIDES[manager]}.`;
  if (kept.length < urls.length)
    notify(`a registry of ${manager}'s is left out, since its path seems to hold a key. ${fix}`);
  return kept;
}

function hasTokenInPath(url: string): boolean {
  const path = URL.canParse(url) ? new URL(url).pathname.replace(TIMESTAMP, '') : '';
  const isRandom = (word: string): boolean => /[a-z]/i.test(word) && /\d|[a-z].*[A-Z]{2}|[A-Z]{2}.*[a-z]/.test(word);
  return UUID.test(path) || path.split('/').some(looksRandom) || (path.match(/[a-z\d]{16,}/gi) ?? []).some(isRandom);
}

/**
 * Returns the program's output, or an empty string if it is missing or fails. It runs outside the current folder, so that
 * no repository's `.npmrc` chooses what a policy allows.
 */
function ask(program: string, args: readonly string[]): Promise<string> {
  const options = { cwd: '/', env: QUIET, inheritsEnv: true, signal: AbortSignal.timeout(TIMEOUT_MS) };
  return runProgram(program, args, options).then(String, () => '');
}
