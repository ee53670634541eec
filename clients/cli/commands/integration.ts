// What fits Outkey into a shell and a service manager.
import { join } from 'node:path';
import { Argument, type Command } from 'commander';
import { locateHome } from '../../../core/home.ts';

const SHELLS = {
  bash,
  zsh: (program: Command) => `autoload -U +X bashcompinit && bashcompinit\n${bash(program)}`,
  fish,
};

export function registerIntegrationCommands(program: Command): void {
  program
    .command('completion')
    .description('print a script that completes commands and flags')
    .addArgument(new Argument('<shell>').choices(Object.keys(SHELLS)))
    .action((shell: keyof typeof SHELLS) => void process.stdout.write(SHELLS[shell](program)));
  program
    .command('systemd')
    .description("print a systemd unit that runs this home's daemon")
    .action(() => void process.stdout.write(unit()));
}

/** Each command, with the words that lead to it. */
function walk(command: Command, path: readonly string[] = []): { command: Command; path: readonly string[] }[] {
  return [{ command, path }, ...command.commands.flatMap((child) => walk(child, [...path, child.name()]))];
}

function bash(program: Command): string {
  const cases = walk(program).map(({ command, path }) => {
    const [names, flags] = [
      command.commands.map((child) => child.name()),
      command.options.flatMap(({ long }) => long ?? []),
    ];
    return `    '${path.join(' ')}'${path.length > 0 && names.length === 0 ? `|'${path.join(' ')} '*` : ''}) names='${names.join(' ')}' flags='${[...flags, '--help'].join(' ')}' ;;`;
  });
  return `_outkey() {
  local word=\${COMP_WORDS[COMP_CWORD]} names flags
  case "\${COMP_WORDS[*]:1:COMP_CWORD-1}" in
${cases.join('\n')}
  esac
  [[ $word == -* ]] && names=$flags
  COMPREPLY=($(compgen -W "$names" -- "$word"))
}
complete -o default -F _outkey outkey
`;
}

function fish(program: Command): string {
  const quoted = (text: string): string => `'${text.replace(/['\\]/g, '\\$&')}'`;
  const lines = walk(program).flatMap(({ command, path }) => {
    const within = path.map((word) => `__fish_seen_subcommand_from ${word}`);
    const choosing = quoted(
      [...within, `not __fish_seen_subcommand_from ${command.commands.map((child) => child.name()).join(' ')}`].join(
        '; and ',
      ),
    );
    return [
      ...command.commands.map(
        (child) => `complete -c outkey -f -n ${choosing} -a ${child.name()} -d ${quoted(child.description())}`,
      ),
      ...command.options.map(
        ({ long = '', description }) =>
          `complete -c outkey -n ${quoted(within.join('; and '))} -l ${long.slice(2)} -d ${quoted(description)}`,
      ),
    ];
  });
  return `${lines.join('\n')}\n`;
}

function unit(): string {
  const { root, cache } = locateHome();
  const quoted = (text: string): string => JSON.stringify(text).replaceAll('%', '%%');
  return `[Unit]
Description=Outkey
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=${quoted(process.execPath)} ${quoted(join(import.meta.dirname, '../main.js'))} serve
Environment=${quoted(`OUTKEY_HOME=${root}`)} ${quoted(`OUTKEY_CACHE=${cache}`)}
Restart=on-failure
# Sandboxes outlive the daemon, and the next one adopts them.
KillMode=process
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
`;
}
