import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { type Command, InvalidArgumentError, Option } from 'commander';
import type { OtherTenants } from '../../../broker/store/tenants.ts';
import { invalidInput } from '../../../core/errors.ts';
import { parseJson } from '../../../core/text.ts';
import type { BuildRequest, TemplateView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { route } from '../../sdk/transport.ts';
import { callDaemon, callEach, connectDaemon } from '../calls.ts';
import { type CreateFlags, createRequest } from '../creation.ts';
import { mentionOtherTenants } from '../other-tenants.ts';
import { printJson, printLine, printTable, progress } from '../output.ts';
import { addVariable, duration, size, wholeNumber } from '../values.ts';
import { buildTemplate, showBuild } from '../template-build.ts';
import { BUILT_IN_TEMPLATES, type BuiltIn } from '../../../guest-image/roots.ts';

interface BuildFlags extends Pick<CreateFlags, 'policy' | 'cpus' | 'memory' | 'disk'> {
  dockerfile?: string;
  buildArg?: Record<string, string>;
  target?: string;
  template?: BuiltIn;
  image?: string;
  authFile?: string;
  unpackLimit?: number;
  env?: Record<string, string>;
  start?: string[];
  ready?: string[];
  user?: string;
  timeout?: number;
}

type SetupStep = { command: string[]; user?: string };

export function registerTemplateCommands(program: Command): void {
  const template = program.command('template').description('build and manage sandbox templates');
  // Two flags fill one list, so that their commands keep their order.
  const setup: SetupStep[] = [];
  const addStep = (user?: string) => (text: string) => setup.push({ command: commandOf(text), user });
  template
    .command('build')
    .description('build a template. A command is text for `sh -c`, or a JSON array')
    .argument('<name>')
    .argument('[context]', "the folder that a Dockerfile copies from (default: the Dockerfile's)")
    .option('--dockerfile <file>', 'a Dockerfile, whose steps run first. --image replaces its FROM')
    .option('--build-arg <NAME=value>', "a value for a Dockerfile's ARG; may be repeated", addVariable)
    .option('--target <stage>', "the Dockerfile's stage to build (default: the last)")
    .addOption(new Option('--template <name>', 'start from this built-in template').choices(BUILT_IN_TEMPLATES))
    .option('--image <image>', 'HOST/NAME:TAG, docker-archive:FILE, oci-archive:FILE or oci:FOLDER:TAG', imageOf)
    .option('--auth-file <file>', "a registry's login, as `skopeo login` or `docker login` writes it")
    .option('--unpack-limit <size>', "room for the image's layers and files together (default: 16G)", size)
    .option('--policy <file|name>', 'the policy that the commands run under (default: no network)')
    .option('-e, --env <NAME=value>', "a variable for these commands and every sandbox's; may be repeated", addVariable)
    .option('--setup <command>', 'a command that must succeed; may be repeated', addStep())
    .option('--root-setup <command>', 'like --setup, but as root', addStep('root'))
    .option('--start <command>', 'a command that every sandbox finds running', commandOf)
    .option('--ready <command>', 'repeated until it succeeds, before the template is saved', commandOf)
    .option('-u, --user <name>', 'who runs --setup, --start and --ready (default: user)')
    .option('--cpus <count>', 'number of CPUs of its sandboxes', wholeNumber)
    .option('--memory <size>', 'memory size of its sandboxes, such as 2G', size)
    .option('--disk <size>', 'disk size of its sandboxes', size)
    .option('--timeout <time>', 'give up after this long (default: 1h)', duration)
    .action(async (name: string, context: string | undefined, flags: BuildFlags) => {
      await build(buildRequest(name, setup, flags), context, flags);
      printLine(name);
    });
  template
    .command('ls')
    .description('list built templates')
    .option('--tenant <name>', "list another tenant's templates")
    .option('--json', 'print JSON Lines')
    .action(list);
  template
    .command('share')
    .description('let every tenant start from a template')
    .argument('<name>')
    .option('--undo', 'stop sharing it; sandboxes that exist are not affected')
    .option('--json', 'print {"name","shared"}')
    .action(share);
  template
    .command('rm')
    .description('remove templates; their sandboxes are not affected')
    .argument('<name...>')
    .action(remove);
}

async function build(request: BuildRequest, context: string | undefined, flags: BuildFlags): Promise<void> {
  const { dockerfile: file, buildArg: buildArgs, target } = flags;
  if (file === undefined) {
    if ((context ?? buildArgs ?? target) === undefined) return buildTemplate(await connectDaemon(), request);
    throw invalidInput('A context, --build-arg and --target are for a Dockerfile.', 'Name one with --dockerfile.');
  }
  const { packBuild } = await import('../dockerfile/request.ts');
  const bytes = await packBuild(request, { file, context, buildArgs: buildArgs ?? {}, target });
  return showBuild(await connectDaemon(), '/v1/templates/from-dockerfile', { bytes });
}

function buildRequest(name: string, setup: readonly SetupStep[], flags: BuildFlags): BuildRequest {
  const { policy, cpus, memoryMiB, diskMiB } = createRequest(flags);
  const { template, image, authFile, env, start, ready, user } = flags;
  return {
    name,
    template,
    image,
    policy,
    cpus,
    memoryMiB,
    diskMiB,
    env,
    authFile: authFile && resolve(authFile),
    unpackMiB: flags.unpackLimit,
    setup: setup.map((step) => ({ ...step, user: step.user ?? user })),
    start: start && { command: start, user },
    ready: ready && { command: ready, user },
    timeoutSeconds: flags.timeout,
  };
}

async function list(flags: { json?: boolean; tenant?: string }): Promise<void> {
  const { templates, otherTenants } = await callDaemon<{ templates: TemplateView[]; otherTenants?: OtherTenants }>(
    'GET',
    flags.tenant ? route`/v1/templates?tenant=${flags.tenant}` : '/v1/templates',
  );
  if (!flags.tenant) mentionOtherTenants('templates', otherTenants);
  if (flags.json) return templates.forEach((template) => printJson(template));
  const mebibytes = (count?: number): string => (count === undefined ? '-' : `${count}M`);
  const rows = templates.map(({ name, image, cpus, memoryMiB, diskMiB, createdAt, shared }) => [
    ...[name, image ?? 'base', `${cpus ?? '-'}`, mebibytes(memoryMiB), mebibytes(diskMiB)],
    shared ? `${createdAt} (shared)` : createdAt,
  ]);
  printTable(['NAME', 'IMAGE', 'CPUS', 'MEMORY', 'DISK', 'BUILT'], rows);
  for (const { name, problem } of templates) if (problem) progress(`${name}: ${problem}`);
}

async function share(name: string, { undo, json }: { undo?: boolean; json?: boolean }): Promise<void> {
  const shared = !undo;
  await callDaemon('PUT', route`/v1/templates/${name}/shared`, { shared });
  if (json) printJson({ name, shared });
}

function remove(names: readonly string[]): Promise<void> {
  return callEach('DELETE', names, (name) => route`/v1/templates/${name}`);
}

function commandOf(text: string): string[] {
  // A shell's test starts with a bracket too, but then with a space.
  if (!text.startsWith('["')) return ['sh', '-c', text];
  const words = parseJson(text);
  if (Array.isArray(words) && words.every((word) => typeof word === 'string')) return words;
  throw new InvalidArgumentError('Write a JSON array of strings, like ["make", "all"].');
}

/** Makes paths absolute and the transport explicit, since the daemon has another working directory. */
function imageOf(text: string): string {
  const [, transport, path = '', selector] = /^(oci|oci-archive|docker-archive):([^:]+)(.*)$/s.exec(text) ?? [];
  if (transport) return `${transport}:${resolve(path)}${selector}`;
  if (/^[./]|\.tar$/.test(text) || (text.includes('/') && existsSync(text)))
    throw new InvalidArgumentError('Put docker-archive:, oci-archive: or oci: before a path.');
  return text.includes('://') ? text : `docker://${text}`;
}
