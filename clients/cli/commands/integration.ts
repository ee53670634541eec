// Generates shell completions and the systemd unit.
import { Argument, type Command, Option } from 'commander';
import { locateHome } from '../../../core/home.ts';
import { CLI_PATH } from '../../sdk/daemon.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { runningDaemon } from '../calls.ts';
import { printLine } from '../output.ts';

const SHELLS = { bash, zsh, fish };

export function registerIntegrationCommands(program: Command): void {
  program
    .command('completion')
    .description('print a script that completes commands, flags and sandboxes')
    .addArgument(new Argument('<shell>').choices(Object.keys(SHELLS)))
    .addOption(new Option('--sandboxes', 'print what the script offers for a sandbox').hideHelp())
    .action((shell: keyof typeof SHELLS, { sandboxes }: { sandboxes?: boolean }) =>
      sandboxes ? printSandboxes() : void process.stdout.write(SHELLS[shell](program)),
    );
  program
    .command('systemd')
    .description("print a systemd unit that runs this installation's daemon")
    .action(() => void process.stdout.write(unit()));
}

/** Pressing Tab must not start a daemon. */
async function printSandboxes(): Promise<void> {
  const listing = await (await runningDaemon())?.call<{ sandboxes: SandboxView[] }>('GET', '/v1/sandboxes?limit=1000');
  for (const { id, name } of listing?.sandboxes ?? []) printLine(name ?? id);
}

/** Lists each command with its path of command names. */
function walk(command: Command, path: readonly string[] = []): { command: Command; path: readonly string[] }[] {
  return [{ command, path }, ...command.commands.flatMap((child) => walk(child, [...path, child.name()]))];
}

/** Builds the arms of a `case` on the words so far, which bash and zsh both read. */
function cases(program: Command): string {
  const arms = walk(program).flatMap(({ command, path }) => {
    const names = [...command.commands.map((child) => child.name()), ...choicesOf(command)];
    const flags = [...command.options.flatMap(({ long, hidden }) => (hidden ? [] : (long ?? []))), '--help'];
    const pattern = `'${path.join(' ')}'${names.length === 0 ? `|'${path.join(' ')} '*` : ''}`;
    const arm = (words: string, offered: string): string =>
      `    ${words}) names=${offered} flags='${flags.join(' ')}' ;;`;
    const sandboxes = sandboxPattern(command, path.join(' '));
    const listed = '$(outkey "${tenant[@]}" completion bash --sandboxes 2>/dev/null)';
    return [...(sandboxes ? [arm(sandboxes, listed)] : []), arm(pattern, `'${names.join(' ')}'`)];
  });
  return arms.join('\n');
}

/** Gives the pattern for the words after which a sandbox comes. Only these groups' ids are not a sandbox's. */
function sandboxPattern(command: Command, words: string): string | undefined {
  const [first] = command.registeredArguments;
  if (first?.name() !== 'id' || /^(approve|deny|audit|token)\b/.test(words)) return undefined;
  return first.variadic ? `'${words}'|'${words} '*` : `'${words}'`;
}

function choicesOf(command: Command): string[] {
  return command.registeredArguments[0]?.argChoices ?? [];
}

function bash(program: Command): string {
  return `_outkey() {
  local word=\${COMP_WORDS[COMP_CWORD]} names flags first=1 tenant=()
  # Bash splits --tenant=NAME into three words.
  if [[ \${COMP_WORDS[1]} == --tenant ]] && ((COMP_CWORD > 1)); then
    [[ \${COMP_WORDS[2]} == = ]] && first=4 || first=3
    ((COMP_CWORD < first)) && COMPREPLY=() && return
    tenant=(--tenant "\${COMP_WORDS[first-1]}")
  fi
  case "\${COMP_WORDS[*]:first:COMP_CWORD-first}" in
${cases(program)}
  esac
  [[ $word == -* ]] && names=$flags
  COMPREPLY=($(compgen -W "$names" -- "$word"))
}
complete -o default -F _outkey outkey
`;
}

/** The script works both as a file named _outkey in fpath, and sourced. */
function zsh(program: Command): string {
  return `#compdef outkey
_outkey() {
  local names flags first=2
  local -a tenant
  if (( CURRENT > 2 )); then
    [[ $words[2] == --tenant ]] && first=4
    [[ $words[2] == --tenant=* ]] && first=3
    (( CURRENT < first )) && return 1
    tenant=(\${words[2,first-1]})
  fi
  case "\${words[first,CURRENT-1]}" in
${cases(program)}
  esac
  [[ $PREFIX == -* ]] && names=$flags
  if [[ -n $names ]]; then compadd -- \${=names}; else _files; fi
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
  _outkey
else
  (( $+functions[compdef] )) || { autoload -U compinit && compinit; }
  compdef _outkey outkey
fi
`;
}

function fish(program: Command): string {
  const quoted = (text: string): string => `'${text.replace(/['\\]/g, '\\$&')}'`;
  const lines = walk(program).flatMap(({ command, path }) => {
    // Whole paths are matched, since names such as "ls" stand at more than one level.
    const after = (rest: string): string =>
      `complete -c outkey -n "__outkey_after '${path.map((word) => `${word} `).join('')}${rest}'"`;
    const flags = [
      ...command.options.filter(({ hidden }) => !hidden),
      { long: '--help', description: 'show how to use it' },
    ];
    return [
      ...command.commands.map((child) => `${after('')} -f -a ${child.name()} -d ${quoted(child.description())}`),
      ...choicesOf(command).map((choice) => `${after('')} -f -a ${choice}`),
      ...flags.map(
        ({ long = '', description }) =>
          `${after(command.commands.length > 0 ? '' : '*')} -l ${long.slice(2)} -d ${quoted(description)}`,
      ),
    ];
  });
  return `function __outkey_after
  set -l words (commandline -opc) ''
  switch $words[2]
    case --tenant
      test (count $words) -gt 3; or return 1
      set -e words[2..3]
    case '--tenant=*'
      set -e words[2]
  end
  string match -q -- "$argv[1]" "$words[2..-1]"
end
${lines.join('\n')}
`;
}

function unit(): string {
  const { root, cache } = locateHome();
  const quoted = (text: string): string => JSON.stringify(text).replaceAll('%', '%%');
  return `[Unit]
Description=Outkey
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=${quoted(process.execPath)} ${quoted(CLI_PATH)} serve
Environment=${quoted(`OUTKEY_HOME=${root}`)} ${quoted(`OUTKEY_CACHE=${cache}`)}
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
Restart=on-failure
# Sandboxes outlive the daemon, as does the process that holds their sockets. The next daemon adopts them.
KillMode=process
# The daemon first finishes the pauses and the requests that are under way.
TimeoutStopSec=120
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
`;
}
