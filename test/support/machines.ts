// VMs without a daemon, a store or a broker.
import { join } from 'node:path';
import { rootCertificates } from 'node:tls';
import { locateHome } from '../../core/home.ts';
import { newId } from '../../core/ids.ts';
import { requireImage } from '../../guest-image/image.ts';
import { Cgroups } from '../../orchestrator/host/cgroups.ts';
import { Machines } from '../../orchestrator/machines/machines.ts';
import { Templates } from '../../orchestrator/templates/templates.ts';
import { Qemu } from '../../orchestrator/vmm/qemu/driver.ts';

export async function openBareHost(directory) {
  const image = requireImage(locateHome().cache);
  const machines = new Machines(await Qemu.open(image.parts.tools), await Cgroups.open(), join(directory, 'machines'));
  const caCertificate = async () => `${rootCertificates[0]}\n`;
  const templates = new Templates({ directory: join(directory, 'templates'), image, machines, caCertificate });
  return {
    machines,
    template: (shape = { cpus: 1, memoryMiB: 512, diskMiB: 4096 }) => templates.ensure('test', shape),
  };
}

/** Runs a script that must succeed, and returns what it printed. */
export async function sh({ agent }, script, user = 'user') {
  const id = newId('p');
  await agent.start({ id, command: ['sh', '-ec', script], user, env: {} });
  let output = '';
  for await (const event of agent.output(id, 0)) {
    output += event.data ?? '';
    if (event.exitCode) throw new Error(`exit code ${event.exitCode}: ${output}`);
  }
  return output;
}
