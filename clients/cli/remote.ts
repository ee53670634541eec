// With OUTKEY_URL and OUTKEY_TOKEN set, a command acts on that daemon or refuses. It never falls back to this host.
import type { Command } from 'commander';
import { invalidConfig } from '../../core/errors.ts';
import { remoteUrl, Transport } from '../sdk/transport.ts';

/** The commands that call a daemon or need none. All others are refused, so a new command is safe by default. */
const MAY_RUN = new Set([
  ...['run', 'exec', 'shell', 'create', 'ls', 'pause', 'resume', 'branch', 'rm', 'port', 'ps', 'attach', 'kill'],
  ...['checkpoint', 'checkpoints', 'rollback', 'cp', 'mcp', 'init', 'completion', 'agent', 'diff', 'pull'],
  ...['ssh', 'ssh-config', 'ssh-proxy', 'extend', 'usage', 'connect'],
  ...[
    'approvals',
    'approve',
    'deny',
    'guardrails',
    'narrow',
    'grant',
    'grants',
    'revoke',
    'taints',
    'untaint',
    'promote',
  ],
  ...Object.entries({
    files: ['ls', 'stat', 'watch'],
    template: ['build', 'ls', 'rm'],
    policy: [
      'check',
      'explain',
      'test',
      'diff',
      'show',
      'schema',
      'apply',
      'list',
      'rm',
      'presets',
      'replay',
      'learn',
      'limits',
      'suggest',
    ],
    secret: ['set', 'list', 'rm'],
    subject: ['ls', 'show', 'rm'],
    audit: ['query', 'tail', 'summary', 'show', 'export', 'verify', 'key'],
    token: ['create', 'list', 'revoke', 'confirm'],
  }).flatMap(([group, names]) => names.map((name) => `${group} ${name}`)),
]);

/** Returns the remote daemon, or undefined if neither variable is set. Setting only one is an error. */
export function remoteDaemon(): Transport | undefined {
  const { OUTKEY_URL: url, OUTKEY_TOKEN: token } = process.env;
  if (url && token) return new Transport({ url: remoteUrl(url), token, ca: undefined });
  if (!url && !token) return undefined;
  const [set, unset] = url ? ['OUTKEY_URL', 'OUTKEY_TOKEN'] : ['OUTKEY_TOKEN', 'OUTKEY_URL'];
  const fix = `Set ${unset} too, or unset ${set} to work on this host.`;
  throw invalidConfig(`${set} is set, but ${unset} is not.`, fix);
}

/** Throws in remote mode. Call it before opening this host's data directory or daemon socket. */
export function requireLocal(what = 'This command'): void {
  const set = ['OUTKEY_URL', 'OUTKEY_TOKEN'].filter((name) => process.env[name]);
  if (set.length === 0) return;
  throw invalidConfig(
    `${what} works only on the daemon's own host, not with ${set.join(' and ')} set.`,
    'Run it there, after `unset OUTKEY_URL OUTKEY_TOKEN`.',
  );
}

export function refuseLocalCommands(program: Command): void {
  program.hook('preAction', (_, command) => {
    const path = pathOf(command);
    if (!MAY_RUN.has(path)) requireLocal(`\`outkey ${path}\``);
  });
}

function pathOf(command: Command): string {
  return command.parent?.parent ? `${pathOf(command.parent)} ${command.name()}` : command.name();
}
