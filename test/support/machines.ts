// VMs without a daemon, a store or a broker.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { rootCertificates } from 'node:tls';
import { locateHome } from '../../core/home.ts';
import { newId } from '../../core/ids.ts';
import { runProgram } from '../../core/program.ts';
import { Drafts } from '../../orchestrator/host/drafts.ts';
import { filesOf as gvisorFilesOf } from '../../orchestrator/runtime/gvisor/template-files.ts';
import { Machine } from '../../orchestrator/runtime/machine.ts';
import { filesOf } from '../../orchestrator/runtime/microvm/template-files.ts';
import { openRuntime } from '../../orchestrator/runtime/open.ts';
import { Templates } from '../../orchestrator/templates/templates.ts';

const VMM = process.env.OUTKEY_TEST_VMM ?? 'qemu';
const BARE = { config: { vmm: VMM, pool: { size: 0 } }, earlier: [] };

export async function openBareHost(directory) {
  mkdirSync(directory, { recursive: true });
  const home = { ...locateHome(), root: directory };
  const drafts = new Drafts(directory);
  const runtime = await openRuntime({ home, drafts, ...BARE, log: console });
  const currentRoot = async () => ({ certificate: `${rootCertificates[0]}\n` });
  const templates = new Templates({ directory: join(directory, 'templates'), runtime, drafts, currentRoot });
  return {
    runtime,
    machines: runtime.machines,
    /** Gives a template, with the paths of its files. */
    async template(resources = { cpus: 1, memoryMiB: 512, diskMiB: 4096 }) {
      const template = await templates.ensure('test', resources);
      return { ...template, ...(VMM === 'gvisor' ? gvisorFilesOf : filesOf)(template) };
    },
    async launch(template, files = template) {
      return new Machine(await runtime.launch(template, { from: 'snapshot', files, consume: files.consume ?? false }));
    },
  };
}

/** Gives the process of a machine's VMM or kernel, its user and folder, and a process in the broker's namespace. */
export function hostSideOf({ instance }) {
  if (VMM !== 'gvisor') return { ...instance.spec, pid: instance.vm.pid, keeper: instance.vm.pid };
  return { ...instance.place, pid: instance.guest.kernel, keeper: instance.guest.keeper };
}

/** Ends and removes every machine that was launched under `directory`. */
export async function discardAll(machines, directory) {
  for (const id of new Drafts(directory).list()) await machines?.discard(id);
}

/** Runs a script that must succeed, and returns what it printed. */
export function sh(machine, script, user) {
  return run(machine, ['sh', '-ec', script], user);
}

export async function run({ agent }, command, user = 'user') {
  const id = newId('p');
  await agent.start({ id, command, user, env: {} });
  let output = '';
  for await (const event of agent.output(id, 0)) {
    output += event.data ?? '';
    if (event.exitCode) throw new Error(`exit code ${event.exitCode}: ${output}`);
  }
  return output;
}

/** Restores a guest from a process that then exits, and returns the machine's id. */
export async function launchElsewhere(directory, template) {
  const from = (path) => JSON.stringify(join(import.meta.dirname, '../../dist', path));
  const script = `
    const { openRuntime } = await import(${from('orchestrator/runtime/open.js')});
    const { Drafts } = await import(${from('orchestrator/host/drafts.js')});
    const [setting, template] = JSON.parse(process.argv[1]);
    const runtime = await openRuntime({ ...setting, drafts: new Drafts(setting.home.root), log: console });
    const instance = await runtime.launch(template, { from: 'template' });
    await instance.freeze();
    console.log(instance.id);
    process.exit();`;
  const given = JSON.stringify([{ ...BARE, home: { ...locateHome(), root: directory } }, template]);
  return String(
    await runProgram(process.execPath, ['--input-type=module', '-e', script, given], { env: process.env }),
  ).trim();
}
