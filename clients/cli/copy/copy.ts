// `outkey cp`. As with cp -r: into a folder that exists, the source keeps its name; otherwise it takes the target's.
import { mkdir, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { printable } from '../../../core/text.ts';
import { route, type Transport } from '../../sdk/transport.ts';
import { progress } from '../output.ts';
import { packTree } from './pack.ts';
import { unpackTree } from './unpack.ts';

export interface GuestPlace {
  sandbox: string;
  path: string;
  user: string;
}

export async function copyIn(daemon: Transport, from: string, { sandbox, path, user }: GuestPlace): Promise<void> {
  const bytes = await packTree(from).catch((cause: unknown) => {
    throw new OutkeyError('invalid_input', `Cannot read ${from}: ${messageOf(cause)}.`, 'Check the path.', { cause });
  });
  const name = nameOf(from);
  const target = path.endsWith('/') && name !== '.' ? { path: `${path}${name}`, name: '.' } : { path, name };
  await daemon.call(
    'PUT',
    route`/v1/sandboxes/${sandbox}/files/archive?path=${target.path}&name=${target.name}&user=${user}`,
    { bytes },
  );
}

export async function copyOut(daemon: Transport, { sandbox, path, user }: GuestPlace, to: string): Promise<void> {
  const found = await stat(to).catch(() => undefined);
  if (found && !found.isFile() && !found.isDirectory()) {
    const fix = `To stream a file, run \`outkey exec ${sandbox} -- cat PATH\`.`;
    throw new OutkeyError('invalid_input', `${to} is not a file or a folder.`, fix);
  }
  // The unpacking replaces links, but one that the caller names, such as /dev/stdout, must stay.
  const place = found ? await realpath(to) : to;
  const archive = await daemon.open('GET', route`/v1/sandboxes/${sandbox}/files/archive?path=${path}&user=${user}`);
  const isFolder = to.endsWith('/') || found?.isDirectory();
  const folder = isFolder ? to : dirname(place);
  await mkdir(folder, { recursive: true });
  const target = join(await realpath(folder), isFolder ? nameOf(path) : basename(resolve(place)));
  await unpackTree(archive, target, (reason) => progress(`outkey: left out: ${printable(reason)}.`));
}

/** "." stands for a folder's contents, which go straight into the target. */
function nameOf(path: string): string {
  const name = basename(path);
  return name === '' || name === '..' ? '.' : name;
}
