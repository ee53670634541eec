// Turns E2B's recipe into one of Outkey's. Its steps are a Dockerfile's, so the same interpreter plans them.
import { invalidInput } from '../../../../core/errors.ts';
import type { PrivateRecipe } from '../../../sandbox/template-recipe.ts';
import type { BuildContext } from '../../../templates/context.ts';
import type { Instruction } from '../../../templates/dockerfile/instructions.ts';
import { Interpreter } from '../../../templates/dockerfile/interpret.ts';
import type { Line } from '../../../templates/dockerfile/lines.ts';
import { Variables } from '../../../templates/dockerfile/variables.ts';
import { registryReference } from '../../../templates/oci/source.ts';
import { type Action, at, type ImageSettings, type Plan, WORKDIR_VARIABLE } from '../../../templates/plan.ts';
import { BASE_TEMPLATE } from '../../../templates/template.ts';
import type { Resolved } from './catalog.ts';
import { contextOf, sourcesIn, type Upload } from './context.ts';
import type { E2bRecipe, Step } from './schemas.ts';
import type { Uploads } from './uploads.ts';

const E2B_BASE = /^e2bdev\/base(:latest)?$/;
const DEFAULT_USER = 'user';
const SHELL = ['/bin/bash', '-l', '-c'];
const SHOWN_CHARACTERS = 200;
const [BASE_ORIGIN, FINAL_ORIGIN] = ['Base', 'Finalize'];

type Planned = Pick<PrivateRecipe, 'image' | 'login' | 'parent' | 'planner' | 'context'>;

/** Gives E2B's name for the step that a message or a line of progress starts with. */
export function stepNamedIn(text: string): string | undefined {
  const [, position, word] = /^(?:Step (\d+)|(Base|Finalize)): /.exec(text) ?? [];
  return position ?? word?.toLowerCase();
}

/** Gives the user that the steps end with, unless it is the usual one or has no name. */
export function lastUserOf({ steps }: E2bRecipe, parent: Resolved | undefined): string | null {
  const user = steps.findLast(({ type }) => type.toUpperCase() === 'USER')?.args[0] ?? parent?.user;
  return /^([a-z_][\w.-]{0,63})(:|$)/i.exec(user ?? '')?.[1] ?? null;
}

/** Throws for whatever can be known to be wrong before a guest starts. */
export function planRecipe(
  recipe: E2bRecipe,
  parent: Resolved | undefined,
  uploads: Uploads,
  signal: AbortSignal,
): Planned {
  const { fromImage, fromImageRegistry: login, steps } = recipe;
  const isBase = !fromImage || fromImage === BASE_TEMPLATE || E2B_BASE.test(fromImage);
  if (fromImage && parent) throw invalidInput('A build starts from one thing.', 'Give an image or a template.');
  const image = isBase ? undefined : registryReference(fromImage);
  if (!isBase && !image) throw invalidInput('The name of the image is malformed.', 'Write HOST/NAME:TAG.');

  const needed = new Map<string, Upload>();
  for (const [index, step] of steps.entries()) {
    const origin = originOf(index);
    const { keyword } = at(origin, () => instructionOf(step, origin));
    const { filesHash: hash = '' } = step;
    if (keyword === 'COPY' && !needed.has(hash)) needed.set(hash, { hash, origin, path: uploads.pathOf(hash) });
  }
  return {
    image,
    login,
    parent: parent?.template,
    planner: {
      imageOrigin: BASE_ORIGIN,
      needsUser: true,
      plan: (settings, context) =>
        planSteps(recipe, parent ? { ...settings, user: parent.user } : { environment: settings.environment }, context),
    },
    context: contextOf([...needed.values()], signal),
  };
}

function planSteps({ steps, startCmd, readyCmd }: E2bRecipe, image: ImageSettings, context: BuildContext): Plan {
  const { environment, user = DEFAULT_USER, workdir } = image;
  const settings = { environment, user, workdir: workdir ?? `/home/${DEFAULT_USER}`, shell: SHELL };
  const interpreter = new Interpreter({ outer: new Variables({}, {}), buildArgs: {} }, settings, context);

  function actionsOf(step: Step, origin: string): Action[] {
    const instruction = instructionOf(step, origin);
    const actions = interpreter.apply(instruction);
    const [first = '', second] = step.args;
    if (instruction.keyword === 'RUN' && second)
      return actions.map((action) => (action.kind === 'run' ? { ...action, user: second } : action));
    if (instruction.keyword !== 'COPY') return actions;
    const sources = sourcesIn(context, step.filesHash ?? '', first);
    return actions.map((action) => (action.kind === 'copy' ? { ...action, sources } : action));
  }

  function commandOf(command: string | undefined): Plan['start'] {
    if (!command) return undefined;
    interpreter.apply({ keyword: 'CMD', command, line: lineAt(FINAL_ORIGIN) });
    return interpreter.start();
  }

  const planned = steps.map((step, index) => {
    const origin = originOf(index);
    const title = [step.type, ...step.args].join(' ').slice(0, SHOWN_CHARACTERS).replace(/\s+/g, ' ');
    return { origin, title, actions: at(origin, () => actionsOf(step, origin)) };
  });
  const lasting = interpreter.lastingEnvironment();
  // Without a WORKDIR, each user's commands start in that user's home.
  if (!steps.some(({ type }) => type.toUpperCase() === 'WORKDIR')) delete lasting.variables[WORKDIR_VARIABLE];
  const last = { origin: FINAL_ORIGIN, title: 'The steps are done', actions: [lasting] };
  return { steps: [...planned, last], start: commandOf(startCmd), ready: commandOf(readyCmd) };
}

function instructionOf({ type, args, filesHash }: Step, origin: string): Instruction {
  const keyword = type.toUpperCase();
  const line = lineAt(origin);
  const [first, second, chown, chmod] = args.map(asWord);
  const needs = (what: string): Error => invalidInput(`${keyword} needs ${what}.`, "Check the step's arguments.");
  switch (keyword) {
    case 'RUN':
      if (!args[0]) throw needs('a command');
      return { line, keyword, command: args[0], caches: [] };
    case 'COPY':
      if (first === undefined || !second || !filesHash) throw needs("a source, a destination and its files' hash");
      return { line, keyword, sources: [], destination: second, chown, chmod };
    case 'ENV': {
      if (args.length % 2 !== 0) throw needs('a value for each name');
      const words = args.map(asWord);
      return {
        line,
        keyword,
        pairs: words.flatMap((name, index) => (index % 2 === 0 ? [[name, words[index + 1]]] : [])),
      };
    }
    case 'WORKDIR':
    case 'USER':
      if (!first) throw needs(keyword === 'USER' ? 'a name' : 'a path');
      return { line, keyword, word: first };
    default:
      throw invalidInput(`There is no step of the type ${type}.`, 'Use RUN, COPY, ENV, WORKDIR or USER.');
  }
}

/** In E2B's arguments, only variables and `\$` are special. */
function asWord(argument: string): string {
  return argument.replace(/["']|\\(?!\$)/g, '\\$&');
}

function originOf(index: number): string {
  return `Step ${index + 1}`;
}

function lineAt(origin: string): Line {
  return { origin, keyword: '', text: '', heredocs: [], escape: '\\' };
}
