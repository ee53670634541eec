// The built page. It is read into memory, so that no request names a file.
import { readdir, readFile } from 'node:fs/promises';
import { extname, join } from 'node:path';
import { codeOf, OutkeyError } from '../../../core/errors.ts';
import { CALLBACK_PATH, PAGES } from './protocol.ts';

/** A daemon that runs from the sources, as in tests, is not under dist/ itself. */
const BUILT = join(import.meta.dirname, '../../..', import.meta.url.endsWith('.ts') ? 'dist' : '', 'console');
const TYPES: Readonly<Record<string, string>> = {
  '.html': 'text/html; charset=utf-8',
  '.js': 'text/javascript; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.svg': 'image/svg+xml',
  '.woff2': 'font/woff2',
};

export interface Asset {
  readonly type: string;
  readonly bytes: Buffer;
}

/** Gives the files by the path of their URL. */
export async function loadAssets(): Promise<Map<string, Asset>> {
  try {
    const index = await load('index.html');
    const assets = new Map(['/', CALLBACK_PATH, ...PAGES.map((page) => `/${page}`)].map((path) => [path, index]));
    for (const name of await readdir(join(BUILT, 'assets')))
      assets.set(`/assets/${name}`, await load(`assets/${name}`));
    return assets;
  } catch (cause) {
    if (codeOf(cause) !== 'ENOENT') throw cause;
    throw new OutkeyError('not_set_up', 'The console has not been built.', 'Run `npm run build`.', { cause });
  }
}

async function load(name: string): Promise<Asset> {
  return { type: TYPES[extname(name)] ?? 'application/octet-stream', bytes: await readFile(join(BUILT, name)) };
}
