// Joins the modules that a command starts with into one, since Node takes about a millisecond to load each.
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';

/** A class must exist once, for the CLI and for the code that it loads later. The SDK's own never pass between them. */
const hasClass = (path) => !path.includes('/dist/clients/') && /^export class /m.test(readFileSync(path, 'utf8'));

export async function bundleCli() {
  await bundle('dist/clients/cli/start.js', { packages: ['commander'], isShared: hasClass });
  // Nothing but an error leaves this command.
  const isErrors = (path) => path.endsWith('/core/errors.js');
  await bundle('dist/clients/cli/policy-check.js', { packages: ['yaml', 'zod'], isShared: isErrors });
}

async function bundle(entry, { packages, isShared }) {
  const keepApart = {
    name: 'keep-apart',
    resolveId(id, importer, { kind }) {
      if (!importer || !importer.startsWith(resolve('dist')) || packages.includes(id)) return null;
      if (!id.startsWith('.')) return { id, external: true };
      const path = resolve(importer, '..', id);
      return kind === 'dynamic-import' || isShared(path) ? { id: path, external: 'relative' } : null;
    },
  };
  const licences = packages.map((name) => `/*! ${name}\n${readFileSync(`node_modules/${name}/LICENSE`, 'utf8')}*/`);
  // Only now, so that the build can first say that its tools are missing.
  const { build } = await import('rolldown');
  const output = { file: entry, format: 'esm', comments: false, postFooter: licences.join('\n') };
  await build({ input: entry, platform: 'node', plugins: [keepApart], output });
}
