// Joins the modules that the CLI starts with into one, since Node takes about a millisecond to load each.
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';

/** A class must exist once, for the CLI and for the code that it loads later. The SDK's own never pass between them. */
const isShared = (path) => !path.includes('/dist/clients/') && /^export class /m.test(readFileSync(path, 'utf8'));

export async function bundleCli(entry) {
  const keepApart = {
    name: 'keep-apart',
    resolveId(id, importer, { kind }) {
      if (!importer) return null;
      if (!id.startsWith('.')) return { id, external: true };
      const path = resolve(importer, '..', id);
      return kind === 'dynamic-import' || isShared(path) ? { id: path, external: 'relative' } : null;
    },
  };
  // Only now, so that the build can first say that its tools are missing.
  const { build } = await import('rolldown');
  await build({ input: entry, platform: 'node', plugins: [keepApart], output: { file: entry, format: 'esm' } });
}
