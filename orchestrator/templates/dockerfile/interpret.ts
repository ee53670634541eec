// Turns a Dockerfile's instructions into a plan. This touches neither a guest nor a file.
import { posix } from 'node:path';
import { invalidInput } from '../../../core/errors.ts';
import { type BuildContext, inlineFile } from '../context.ts';
import { type Action, at, type ImageSettings, type Plan, type PlannedCommand, WORKDIR_VARIABLE } from '../plan.ts';
import { copyOf, ownerOf } from './copy.ts';
import { type Command, type Instruction, type RunArguments, unsupported } from './instructions.ts';
import type { Line } from './lines.ts';
import type { Dockerfile } from './read.ts';
import { Variables } from './variables.ts';

const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
const SCRIPT = '/dev/outkey-script';
const MAX_PATH_CHARACTERS = 4096;
const SHOWN_CHARACTERS = 200;

export function planDockerfile(dockerfile: Dockerfile, image: ImageSettings, context: BuildContext): Plan {
  const { origin, instructions, unusedArgs } = dockerfile;
  if (image.hasTriggers)
    throw unsupported(`${origin}: An image with ONBUILD instructions`, 'Start from one without them.');
  const interpreter = new Interpreter(dockerfile, image, context);
  const steps = instructions.map((instruction) => {
    const { origin, keyword, text } = instruction.line;
    const title = `${keyword} ${text.slice(0, SHOWN_CHARACTERS).replace(/\s+/g, ' ')}`;
    const remark = instruction.keyword === 'no effect' ? ' (no effect)' : '';
    return { origin, title: title + remark, actions: at(origin, () => interpreter.apply(instruction)) };
  });
  const notes = unusedArgs.map((name) => ({ origin: `--build-arg ${name}`, title: 'No ARG uses it', actions: [] }));
  const last = { origin: steps.at(-1)?.origin ?? origin, actions: [interpreter.lastingEnvironment()] };
  return { steps: [...notes, ...steps, last], user: interpreter.user, start: interpreter.start() };
}

export class Interpreter {
  readonly #outer: Variables;
  readonly #variables: Variables;
  readonly #context: BuildContext;
  #user: string;
  #workdir: string;
  #hasWorkdir: boolean;
  #shell: readonly string[];
  #entrypoint: readonly string[];
  #cmd: readonly string[] = [];
  #hasCmdInStage = false;
  /** This names the last CMD or ENTRYPOINT. Without one, nothing is started. */
  #startOrigin: string | undefined;
  #hasNewVariables = false;

  constructor(
    { outer, buildArgs }: Pick<Dockerfile, 'outer' | 'buildArgs'>,
    image: ImageSettings,
    context: BuildContext,
  ) {
    this.#outer = outer;
    this.#variables = new Variables({ PATH: DEFAULT_PATH, ...image.environment }, buildArgs);
    this.#context = context;
    this.#user = image.user ?? 'root';
    this.#workdir = posix.resolve('/', image.workdir ?? '.');
    this.#hasWorkdir = Boolean(image.workdir);
    this.#shell = image.shell ?? ['/bin/sh', '-c'];
    this.#entrypoint = image.entrypoint ?? [];
  }

  get user(): string {
    return this.#user;
  }

  apply(instruction: Instruction): Action[] {
    const { line } = instruction;
    switch (instruction.keyword) {
      case 'FROM':
        this.#hasCmdInStage = false;
        // An image may name a working folder that it does not have.
        return [{ kind: 'mkdir', path: this.#workdir, owner: 'root' }];
      case 'ARG':
      case 'ENV':
        if (instruction.keyword === 'ARG') this.#variables.declareArgs(instruction.pairs, line, this.#outer);
        else this.#variables.declareEnv(instruction.pairs, line);
        this.#hasNewVariables = true;
        return [];
      case 'RUN':
        return this.#run(instruction, line);
      case 'COPY':
      case 'ADD': {
        const scope = { variables: this.#variables, context: this.#context, workdir: this.#workdir };
        return [{ kind: 'copy', ...copyOf(instruction, line, scope) }];
      }
      case 'WORKDIR':
        this.#workdir = this.#pathOf(instruction.word, line);
        this.#hasWorkdir = true;
        return [{ kind: 'mkdir', path: this.#workdir, owner: ownerOf(this.#user) }];
      case 'USER':
        this.#user = this.#variables.expand(instruction.word, line) || 'root';
        if (/^[^\s:]{1,256}(:[^\s:]{0,256})?$/.test(this.#user)) return [];
        throw invalidInput('USER does not name one user.', 'Write USER or USER:GROUP, each a name or a number.');
      case 'SHELL':
        this.#shell = instruction.command;
        return [];
      case 'CMD':
        [this.#cmd, this.#hasCmdInStage, this.#startOrigin] = [this.#argv(instruction.command), true, line.origin];
        return [];
      case 'ENTRYPOINT':
        [this.#entrypoint, this.#startOrigin] = [this.#argv(instruction.command), line.origin];
        // An inherited CMD was meant for another ENTRYPOINT.
        if (!this.#hasCmdInStage) this.#cmd = [];
        return [];
      case 'no effect':
        return [];
    }
  }

  lastingEnvironment(): Extract<Action, { kind: 'environment' }> {
    const workdir = this.#hasWorkdir && { [WORKDIR_VARIABLE]: this.#workdir };
    return { kind: 'environment', variables: { ...this.#variables.kept, ...workdir } };
  }

  start(): Plan['start'] {
    const command = [...this.#entrypoint, ...this.#cmd];
    if (this.#startOrigin === undefined || command.length === 0) return undefined;
    return { ...this.#planned(command), origin: this.#startOrigin };
  }

  #run({ command, caches }: RunArguments, line: Line): Action[] {
    if (command.length === 0) throw invalidInput('RUN has no command.', 'Give one, or remove the line.');
    const before = caches.map(({ target, owner }): Action => {
      return { kind: 'mkdir', path: this.#pathOf(target, line), owner: this.#variables.expand(owner, line) };
    });
    if (this.#hasNewVariables) before.push({ kind: 'environment', variables: this.#variables.current });
    this.#hasNewVariables = false;
    const run = (what: Command): Action => ({ kind: 'run', ...this.#planned(this.#argv(what)) });

    const [first] = line.heredocs;
    if (!first || typeof command !== 'string') return [...before, run(command)];
    // The shell reads the here-documents of a command. One that stands alone is itself the script.
    if (command !== first.opener)
      return [...before, run([command, ...line.heredocs.map(({ content, name }) => content + name)].join('\n'))];
    if (!first.content.startsWith('#!')) return [...before, run(first.content)];
    const sources = [{ name: first.name, file: inlineFile(first.content, 0o755) }];
    const write: Action = { kind: 'copy', sources, destination: SCRIPT, owner: 'root' };
    return [...before, write, run(SCRIPT), { kind: 'remove', path: SCRIPT }];
  }

  #planned(command: readonly string[]): PlannedCommand {
    // Outkey's own LANG is only a default, unlike its CA paths and placeholders, without which the broker is no use.
    const LANG = this.#variables.get('LANG');
    return { command, user: this.#user, cwd: this.#workdir, env: LANG === undefined ? {} : { LANG } };
  }

  #argv(command: Command): readonly string[] {
    return typeof command === 'string' ? [...this.#shell, command] : command;
  }

  #pathOf(word: string, line: Line): string {
    const path = posix.resolve(this.#workdir, this.#variables.expand(word, line));
    if (path.length <= MAX_PATH_CHARACTERS) return path;
    throw invalidInput(`A path has at most ${MAX_PATH_CHARACTERS} characters.`, 'Shorten it.');
  }
}
