import { writeFileSync } from 'node:fs';
import { parse } from 'node:path';
import type { Command } from 'commander';
import { codeOf, invalidInput, messageOf, OutkeyError } from '../../../core/errors.ts';
import { printLine, progress } from '../output.ts';

export function registerInitCommand(program: Command): void {
  program
    .command('init')
    .description('write a starter policy')
    .argument('[file]', 'where to write it', 'agent.yaml')
    .action(init);
}

async function init(file: string): Promise<void> {
  const { findRegistries } = await import('../registries.ts');
  const { starterPolicy } = await import('../../../broker/policy-tools/starter.ts');
  const text = starterPolicy(parse(file).name, await findRegistries());
  try {
    writeFileSync(file, text, { flag: 'wx' });
  } catch (cause) {
    if (codeOf(cause) === 'EEXIST') throw new OutkeyError('conflict', `${file} already exists.`, 'Name another file.');
    const message = `Cannot write ${file}: ${messageOf(cause)}.`;
    throw invalidInput(message, 'Name a file in a folder that you can write.', { cause });
  }
  printLine(file);
  progress(`Edit it, then run: outkey policy test ${file}`);
}
