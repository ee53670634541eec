import type { Command } from 'commander';
import { isPresetPath } from '../../../broker/policy/file.ts';
import type { Parameter } from '../../../broker/policy/presets/parameters.ts';
import { readYamlFile } from '../../../core/yaml-file.ts';
import { printJson, printLine, printTable } from '../output.ts';

interface Options {
  readonly json?: boolean;
}

export function registerPresetsCommand(policy: Command): void {
  policy
    .command('presets')
    .description("list the presets, or one preset's parameters")
    .argument('[name]', 'such as github, github@1 or ./mine.yaml')
    .option('--json', 'print JSON Lines')
    .action((name: string | undefined, options: Options) => (name === undefined ? list(options) : show(name, options)));
}

async function list({ json }: Options): Promise<void> {
  const { builtInPresets, findPreset } = await import('../../../broker/policy/presets/library.ts');
  const presets = builtInPresets().map((name) => {
    const { about, parameters } = findPreset(name);
    return { name, about, parameters: Object.keys(parameters) };
  });
  if (json) return presets.forEach(printJson);
  printTable(
    ['PRESET', 'BY DEFAULT'],
    presets.map(({ name, about }) => [name, about]),
  );
}

async function show(reference: string, { json }: Options): Promise<void> {
  const { builtInIdOf, findPreset } = await import('../../../broker/policy/presets/library.ts');
  const { commonKeys, isRequired } = await import('../../../broker/policy/presets/parameters.ts');
  const { parsePreset } = await import('../../../broker/policy/presets/preset.ts');
  const preset = isPresetPath(reference)
    ? parsePreset(readYamlFile(reference, 'invalid_policy'), reference)
    : findPreset(reference);
  const parameters = Object.entries(preset.parameters).map(([name, spec]) => ({
    name,
    required: isRequired(spec),
    ...spec,
  }));
  if (json) return parameters.forEach(printJson);
  printLine(`${isPresetPath(reference) ? reference : builtInIdOf(reference)}: ${preset.about}`);
  printTable(
    ['PARAMETER', 'TYPE', 'MEANING'],
    parameters.map((spec) => [spec.name, spec.list ? `${spec.type} list` : spec.type, meaningOf(spec)]),
  );
  printLine(
    `Every use also takes ${Object.keys(commonKeys).join(', ')}. \`outkey policy presets\` lists the versions.`,
  );
}

function meaningOf({ about, required, oneOf, needs, default: usual }: Parameter & { required: boolean }): string {
  const listed = (label: string, items: readonly unknown[]): string[] =>
    items.length > 0 ? [`${label} ${items.join(', ')}`] : [];
  const notes = [
    ...(required ? ['required'] : []),
    ...listed('from', oneOf),
    ...listed('needs', needs),
    ...listed('default', [usual ?? []].flat()),
  ];
  return notes.length > 0 ? `${about} (${notes.join('; ')})` : about;
}
