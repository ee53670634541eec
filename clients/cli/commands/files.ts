import { InvalidArgumentError, type Command } from 'commander';
import { invalidInput } from '../../../core/errors.ts';
import type { FileEvent, FileInfo } from '../../../orchestrator/runtime/guest/files.ts';
import { route } from '../../sdk/transport.ts';
import { callDaemon, connectDaemon } from '../calls.ts';
import { printJson, printLine, printTable, progress } from '../output.ts';
import { exitCodeOf, nextSignal } from '../exit.ts';
import { guestPath } from '../values.ts';

type GuestPath = NonNullable<ReturnType<typeof guestPath>>;

interface Flags {
  user: string;
  json?: boolean;
  recursive?: boolean;
}

export function registerFileCommands(program: Command): void {
  const asUser = (command: Command): Command => command.option('-u, --user <name>', 'the user in the guest', 'user');
  asUser(program.command('cp'))
    .description('copy a file or a tree; one side is ID:PATH')
    .arguments('<source> <target>')
    .action(copy);

  const files = program.command('files').description("list, describe and watch a sandbox's files");
  const subcommand = (name: string, description: string): Command =>
    asUser(files.command(name))
      .description(description)
      .argument('<ID:PATH>', '', parseGuestPath)
      .option('--json', 'print JSON Lines');
  subcommand('ls', 'list a folder').action(list);
  subcommand('stat', 'describe one file').action(stat);
  subcommand('watch', 'print changes as they happen').option('-r, --recursive', 'include subfolders').action(watch);
}

function parseGuestPath(text: string): GuestPath {
  const place = guestPath(text);
  if (!place) throw new InvalidArgumentError("Write it as ID:PATH, with a sandbox's id or name.");
  return place;
}

async function copy(first: string, second: string, { user }: Flags): Promise<void> {
  const { asTyped, copyIn, copyOut } = await import('../copy/copy.ts');
  const [source, target] = [asTyped(first), asTyped(second)];
  const sides = [guestPath(source), guestPath(target)];
  // A local file may have a colon in its name. Beside an id, it is not taken for a sandbox's name.
  const ids = sides.map((side) => (side?.sandbox.startsWith('sb-') ? side : undefined));
  const [from, to] = ids.some(Boolean) ? ids : sides;
  if (from && !to) {
    const daemon = await connectDaemon();
    const interrupted = new AbortController();
    void nextSignal().then((signal) => interrupted.abort(signal));
    return copyOut(daemon, { ...from, user }, target, interrupted.signal).catch((error: unknown) => {
      if (!interrupted.signal.aborted) throw error;
      process.exitCode = exitCodeOf(interrupted.signal.reason as NodeJS.Signals);
    });
  }
  if (to && !from) return copyIn(await connectDaemon(), source, { ...to, user });
  throw invalidInput(
    'One side must be local, and the other in a sandbox.',
    'Write that one as ID:PATH, and put ./ before a local name that has a colon.',
  );
}

function routeOf(operation: string, { sandbox, path }: GuestPath, { user }: Flags): string {
  return route`/v1/sandboxes/${sandbox}/files/${operation}?path=${path}&user=${user}`;
}

async function list(place: GuestPath, flags: Flags): Promise<void> {
  show((await callDaemon<{ files: FileInfo[] }>('GET', routeOf('list', place, flags))).files, flags);
}

async function stat(place: GuestPath, flags: Flags): Promise<void> {
  show([await callDaemon<FileInfo>('GET', routeOf('stat', place, flags))], flags);
}

function show(files: readonly FileInfo[], { json }: Flags): void {
  if (json) return files.forEach((file) => printJson(file));
  const rows = files.map(({ type, mode, size, modifiedMs, name, target }) => [
    ...[type, mode.toString(8).padStart(4, '0'), String(size), new Date(modifiedMs).toJSON() ?? '-'],
    target === undefined ? name : `${name} -> ${target}`,
  ]);
  printTable(['TYPE', 'MODE', 'BYTES', 'MODIFIED', 'NAME'], rows);
}

async function watch(place: GuestPath, flags: Flags): Promise<void> {
  const daemon = await connectDaemon();
  const path = `${routeOf('watch', place, flags)}&recursive=${flags.recursive ?? false}`;
  for await (const event of daemon.lines<FileEvent>('GET', path)) {
    if (process.stdout.errored) return;
    if (event.type === 'ready') progress('Watching. Ctrl-C stops it.');
    else if (flags.json) printJson(event);
    else printLine(`${event.type} ${event.path}`);
  }
}
