// Joins the CLI's own modules into one, since Node takes about a millisecond to load each.
import { resolve } from 'node:path';

/** Nothing else goes in, so that the CLI shares one copy of every class with the code that it loads later. */
const OWN = /\/dist\/clients\/(cli\/|sdk\/(actor|daemon|transport)\.js)/;

export async function bundleCli(entry) {
  const keepApart = {
    name: 'keep-apart',
    resolveId(id, importer, { kind }) {
      if (!importer) return null;
      if (!id.startsWith('.')) return { id, external: true };
      const path = resolve(importer, '..', id);
      return OWN.test(path) && kind !== 'dynamic-import' ? null : { id: path, external: 'relative' };
    },
  };
  // Only now, so that the build can first say that its tools are missing.
  const { build } = await import('rolldown');
  await build({ input: entry, platform: 'node', plugins: [keepApart], output: { file: entry, format: 'esm' } });
}
