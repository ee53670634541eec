// The ssh configuration that reaches every sandbox as NAME.outkey.
import { invalidConfig, OutkeyError } from '../../../core/errors.ts';
import { locateHome } from '../../../core/home.ts';
import { runProgram } from '../../../core/program.ts';
import { CLI_PATH } from '../../sdk/daemon.ts';

export const HOST_SUFFIX = '.outkey';

export const EDITOR_WARNING =
  "An editor's remote mode trusts the machine that it connects to. The guest can use it to run code on this one.";

/** A guest sees the key that is offered, so it is offered one that is used for nothing else. */
const KEY = '.ssh/outkey_ed25519';
const MAKE_KEY = `cd && test -e ${KEY} || { mkdir -p -m 700 .ssh && ssh-keygen -q -t ed25519 -N '' -C outkey -f ${KEY}; }`;

/** With `isShared`, the text goes into a file that the user's own ssh reads beside other settings. */
export function sshConfig({ isShared }: { isShared: boolean }): string {
  const proxy = proxyCommand(isShared && process.env.SUDO_UID !== undefined);
  return `# ${EDITOR_WARNING}
Match host *${HOST_SUFFIX} exec "${MAKE_KEY}"

Host *${HOST_SUFFIX}
  User user
  ProxyCommand ${proxy} ${isShared ? '--check ' : ''}'%n'
  KnownHostsCommand ${proxy} --host-key %n
  StrictHostKeyChecking yes
  HostKeyAlgorithms ssh-ed25519
  UserKnownHostsFile /dev/null
  GlobalKnownHostsFile /dev/null
  UpdateHostKeys no
  IdentityFile "\${HOME}/${KEY}"
  IdentitiesOnly yes
  IdentityAgent none
  PreferredAuthentications publickey
  ForwardAgent no
  ForwardX11 no
  Tunnel no
  PermitLocalCommand no
`;
}

/** An editor starts ssh with none of this shell's variables, so all but a token is spelt out. */
function proxyCommand(needsSudo: boolean): string {
  const { OUTKEY_URL: url, OUTKEY_TENANT: tenant } = process.env;
  const { root, cache } = locateHome();
  const place = url ? [`OUTKEY_URL=${url}`] : [`OUTKEY_HOME=${root}`, `OUTKEY_CACHE=${cache}`];
  const scope = tenant ? [`OUTKEY_TENANT=${tenant}`] : [];
  const program = ['/usr/bin/env', ...place, ...scope, process.execPath, CLI_PATH, 'ssh-proxy'];
  return [...(needsSudo && !url ? ['/usr/bin/sudo', '-n'] : []), ...program].map(quoted).join(' ');
}

/** One of the two commands goes through a shell, and ssh splits the other itself. Both read this the same way. */
function quoted(word: string): string {
  if (/['\\\n]|\$\{/.test(word))
    throw invalidConfig(`ssh cannot be given ${word}.`, 'Use a path without quotes or backslashes.');
  const escaped = word.replaceAll('%', '%%');
  return /^[\w/.=:@-]+$/.test(escaped) ? escaped : `'${escaped}'`;
}

/** ssh keeps the first value that it finds, and every RemoteForward, so the user's other settings can undo ours. */
export async function requireNoForwarding(host: string): Promise<void> {
  const { SUDO_UID: uid, SUDO_GID: gid } = process.env;
  const asCaller = uid && gid ? ['setpriv', `--reuid=${uid}`, `--regid=${gid}`, '--clear-groups'] : [];
  const [program = '', ...args] = [...asCaller, 'ssh', '-G', '--', host];
  const settings = String(await runProgram(program, args, { inheritsEnv: true }));
  // ssh was given another file with -F, of which the usual one says nothing.
  if (!/^proxycommand .* ssh-proxy /m.test(settings)) return;
  const [setting] = /^(forwardagent (?!no$)|forwardx11 yes|remoteforward ).*/m.exec(settings) ?? [];
  if (setting === undefined) return;
  throw new OutkeyError(
    'permission_denied',
    `Your ssh configuration has "${setting}" for ${host}, which would let the guest reach into this machine.`,
    `Put Outkey's lines first in ~/.ssh/config, or add !*${HOST_SUFFIX} to the Host line of that setting.`,
  );
}
