// Finds which image a Dockerfile starts from, and which of its instructions lead to the stage that is wanted.
import { invalidInput } from '../../../core/errors.ts';
import { registryReference } from '../oci/source.ts';
import { at } from '../plan.ts';
import { BASE_TEMPLATE } from '../template.ts';
import { type Instruction, parseInstruction, unsupported } from './instructions.ts';
import { type Line, splitLines } from './lines.ts';
import { Variables } from './variables.ts';

const PLATFORM = 'linux/amd64';
/** BuildKit defines these before the first FROM. */
const PLATFORM_ARGS = Object.fromEntries(
  Object.entries({ PLATFORM, OS: 'linux', ARCH: 'amd64', VARIANT: '' }).flatMap(([name, value]) => [
    [`BUILD${name}`, value],
    [`TARGET${name}`, value],
  ]),
);

export interface DockerfileSource {
  text: string;
  /** Messages call the Dockerfile by this name. */
  file: string;
  buildArgs: Record<string, string>;
  /** The default is the last stage. */
  target?: string | undefined;
}

export interface Dockerfile {
  /** This is undefined for the built-in image. */
  image: string | undefined;
  /** This names the FROM that starts from the image. */
  origin: string;
  instructions: Instruction[];
  buildArgs: Record<string, string>;
  /** These are the ARGs before the first FROM. */
  outer: Variables;
  /** These are the names of --build-arg that no ARG declares. */
  unusedArgs: string[];
}

interface Stage {
  name: string | undefined;
  from: Line;
  lines: Line[];
}

/** Reads a Dockerfile without running anything. `override` takes the place of the image in FROM. */
export function readDockerfile({ text, file, buildArgs, target }: DockerfileSource, override?: string): Dockerfile {
  const outer = new Variables(PLATFORM_ARGS, buildArgs);
  const stages: Stage[] = [];
  const unused = new Set(Object.keys(buildArgs));
  function parse(line: Line): Instruction {
    const instruction = at(line.origin, () => parseInstruction(line));
    if (instruction.keyword === 'ARG') for (const [name] of instruction.pairs) unused.delete(name);
    return instruction;
  }

  for (const line of splitLines(text, file)) {
    const stage = stages.at(-1);
    if (line.keyword === 'FROM') stages.push({ name: stageNameOf(line), from: line, lines: [] });
    else if (stage) stage.lines.push(line);
    else {
      const arg = parse(line);
      if (arg.keyword !== 'ARG') throw invalidInput(`${line.origin}: Only ARG can come before FROM.`, 'Move it down.');
      at(line.origin, () => outer.declareArgs(arg.pairs, line));
    }
  }

  let index = stages.findLastIndex(({ name }) => target === undefined || name === target.toLowerCase());
  const chosen: Line[] = [];
  // As in BuildKit, a stage that the target does not start from is skipped, whatever it holds.
  for (let stage = stages[index]; stage; stage = stages[index]) {
    const { from, lines } = stage;
    chosen.unshift(from, ...lines);
    const name = at(from.origin, () => baseOf(parseInstruction(from), outer));
    index = stages.slice(0, index).findLastIndex((earlier) => earlier.name === name.toLowerCase());
    if (index >= 0) continue;
    const image = override ?? at(from.origin, () => imageOf(name));
    const instructions = chosen.map(parse);
    return { image, origin: from.origin, instructions, buildArgs, outer, unusedArgs: [...unused] };
  }
  if (stages.length === 0) throw invalidInput(`${file} has no FROM.`, `Start it with FROM ${BASE_TEMPLATE}.`);
  throw invalidInput(`${file} has no stage "${target}".`, 'Give --target a name that follows AS in a FROM.');
}

function stageNameOf({ origin, text }: Line): string | undefined {
  const [, as, name, ...more] = text.split(/\s+/).filter((word) => !word.startsWith('--'));
  if (as === undefined || (as.toUpperCase() === 'AS' && name && more.length === 0)) return name?.toLowerCase();
  throw invalidInput(`${origin}: FROM has stray words.`, 'Write FROM IMAGE, or FROM IMAGE AS NAME.');
}

function baseOf(from: Instruction, outer: Variables): string {
  if (from.keyword !== 'FROM') throw new Error('A stage starts with FROM.');
  const platform = outer.expand(from.platform ?? PLATFORM, from.line);
  if (!/^(linux\/)?(amd64|x86_64)$/.test(platform)) throw unsupported(`The platform "${platform}"`, `Use ${PLATFORM}.`);
  return outer.expand(from.image, from.line);
}

function imageOf(name: string): string | undefined {
  if (name === BASE_TEMPLATE) return undefined;
  if (name === 'scratch') throw unsupported('FROM scratch', `Start from an image, or from ${BASE_TEMPLATE}.`);
  if (name === '') throw invalidInput('The name of the image is empty.', 'Give its ARG a value with --build-arg.');
  const reference = registryReference(name);
  if (reference) return reference;
  throw invalidInput('FROM does not name an image.', 'Write HOST/NAME:TAG. For a local image, give --image.');
}
