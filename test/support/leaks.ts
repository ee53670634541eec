import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { bubblewrapCommand } from '../../orchestrator/host/bubblewrap.ts';
import { childrenOf } from './processes.ts';

const list = (directory) => (existsSync(directory) ? readdirSync(directory).toSorted() : []);

/** The network namespaces that a process holds by descriptor, and how many TAP devices. */
function holdings(pid) {
  const targets = list(`/proc/${pid}/fd`).map((fd) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`);
    } catch {
      return '';
    }
  });
  const host = readlinkSync('/proc/self/ns/net');
  return targets.filter((target) => (target.startsWith('net:') && target !== host) || target === '/dev/net/tun');
}

/** The folders of a VM's control groups. */
export function cgroupsOf(machine) {
  const roots = ['', ...list('/sys/fs/cgroup')].map((name) => join('/sys/fs/cgroup', name, 'outkey', machine));
  return roots.filter((path) => existsSync(path));
}

/**
 * Throws unless the host has exactly what the home's sandboxes need: VMMs, folders, control groups, namespaces and
 * snapshots. The home must have no warm pool. `seen` names machines that it had earlier.
 */
export async function assertNoLeaks(world, seen = []) {
  const sandboxes = await world.list();
  const machines = sandboxes.flatMap(({ machine }) => machine ?? []).toSorted();
  assert.deepEqual(
    sandboxes.filter(({ state, machine }) => state !== (machine ? 'running' : 'paused')),
    [],
  );
  assert.deepEqual(world.machines().toSorted(), machines);
  assert.deepEqual(
    world
      .vmms()
      .map(({ machine }) => machine)
      .toSorted(),
    machines,
  );
  assert.deepEqual(seen.filter((machine) => !machines.includes(machine)).flatMap(cgroupsOf), []);
  for (const folder of ['scratch', 'drafts']) assert.deepEqual(list(join(world.home.root, folder)), []);

  const daemon = await world.daemonPid();
  const namespaces = world.vmms().map(({ pid, keeper = pid }) => readlinkSync(`/proc/${keeper}/ns/net`));
  assert.deepEqual(holdings(daemon).toSorted(), namespaces.toSorted());
  assert.deepEqual(
    childrenOf(daemon).filter(({ argv }) => ![process.execPath, bubblewrapCommand()[0]].includes(argv[0])),
    [],
  );

  const shelf = join(world.home.root, 'snapshots/default');
  const roots = sandboxes.flatMap(({ snapshot }) => snapshot ?? []);
  for (const { id } of sandboxes) roots.push(...(await world.checkpoints(id)).map(({ snapshot }) => snapshot));
  const layersOf = (id) =>
    JSON.parse(readFileSync(join(shelf, id, 'manifest.json'), 'utf8')).layers.map((layer) => layer.id);
  assert.deepEqual(list(shelf), [...new Set(roots.flatMap(layersOf))].toSorted());
}
