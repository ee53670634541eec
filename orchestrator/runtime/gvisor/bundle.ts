// What runsc is told about a guest. A restore refuses a specification that differs, so this one is the same for all.
import { MIB } from '../../../core/units.ts';
import { AGENT_SETTINGS } from '../../host/link.ts';
import type { Resources } from '../runtime.ts';
import { overheadBytes } from './limits.ts';

/** These are paths in a machine's own mount namespace. */
export const INSIDE = {
  bundle: '/run',
  runsc: '/run/runsc',
  state: '/run/state',
  sidecars: '/run/sidecars',
  disk: '/run/disk',
  rawDisk: '/run/raw-disk',
} as const;

/** runsc has these open. In its user namespace it could not search every folder that leads to them. */
export const DESCRIPTORS = { agent: 5, root: 6, checkpoint: 7 } as const;

/**
 * A guest's users have these ids on its disk. They lie above the VMMs' and the broker workers', and are frozen into every snapshot.
 * The first is also that of the gofer, which is runsc's file server.
 */
export const GUEST_IDS = { first: 0x8000_0000, count: 0x7000_0000 } as const;

/** Every command of runsc needs the same flags. */
export const FLAGS = [
  `--root=${INSIDE.state}`,
  // The agent makes the overlay, with its upper half on the disk, where it outlives the kernel.
  '--overlay2=none',
  '--file-access-mounts=exclusive',
  // Otherwise the kernel keeps capabilities, and opens the host's files itself.
  '--directfs=false',
  '--allow-suid',
  // Either default would leave something on the host after a crash.
  '--ignore-cgroups',
  '--gofer-network-namespace=new',
  // Otherwise a restore ends each outside connection as if its peer had finished. See connections.ts.
  '--allow-connected-on-save',
  // The control socket closes as soon as the guest has ended.
  '--control-rpc-stop-timeout=0s',
  '--host-settings=ignore',
];

/** Root has these in the guest's kernel. They give it nothing on the host. */
const CAPABILITIES = [
  ...['AUDIT_WRITE', 'CHOWN', 'DAC_OVERRIDE', 'DAC_READ_SEARCH', 'FOWNER', 'FSETID', 'IPC_LOCK', 'IPC_OWNER', 'KILL'],
  ...['LEASE', 'MKNOD', 'NET_ADMIN', 'NET_BIND_SERVICE', 'SETFCAP', 'SETGID', 'SETPCAP', 'SETUID', 'SYSLOG'],
  ...['SYS_ADMIN', 'SYS_CHROOT', 'SYS_NICE', 'SYS_PTRACE', 'SYS_RESOURCE'],
].map((name) => `CAP_${name}`);

const ID_MAP = [{ containerID: 0, hostID: GUEST_IDS.first, size: GUEST_IDS.count }];

export const SPECIFICATION = {
  ociVersion: '1.0.0',
  hostname: 'sandbox',
  root: { path: 'rootfs', readonly: true },
  annotations: {
    'dev.gvisor.spec.rootfs.type': 'erofs',
    'dev.gvisor.spec.rootfs.source': `/proc/self/fd/${DESCRIPTORS.agent}`,
  },
  mounts: [
    { destination: '/image', type: 'erofs', source: `/proc/self/fd/${DESCRIPTORS.root}`, options: ['ro'] },
    { destination: '/disk', type: 'bind', source: INSIDE.disk, options: ['bind', 'rw'] },
  ],
  process: {
    user: { uid: 0, gid: 0 },
    cwd: '/',
    args: ['/init'],
    env: ['outkey_kernel=gvisor', ...AGENT_SETTINGS],
    capabilities: { bounding: CAPABILITIES, effective: CAPABILITIES, permitted: CAPABILITIES },
  },
  linux: {
    uidMappings: ID_MAP,
    gidMappings: ID_MAP,
    namespaces: [
      { type: 'network', path: '/proc/self/ns/net' },
      ...['user', 'pid', 'mount', 'ipc', 'uts'].map((type) => ({ type })),
    ],
  },
};

/** Neither a file of the guest's nor a checkpoint can be larger. */
export function maxFileBytes({ memoryMiB, diskMiB }: Resources): number {
  return Math.max(diskMiB, 2 * memoryMiB + 1024) * MIB;
}

/**
 * runsc starts its kernel through this sidecar. It learns a guest's size only from control groups that it makes itself,
 * so the size is added here, before the machine's id. Opening a high descriptor grows their table at once, which takes
 * tens of milliseconds when a process has threads. Without GOMEMLIMIT, one checkpoint's garbage could stay until the next.
 */
export function kernelStarter(resources: Resources): string {
  const size = `--cpu-num=${resources.cpus} --total-memory=${resources.memoryMiB * MIB}`;
  return `#!/bin/bash
exec 1000</dev/null 1000<&-
ulimit -c 0 -f ${maxFileBytes(resources) / 1024}
export GOMEMLIMIT=${overheadBytes(resources)}
exec -a runsc-sandbox ${INSIDE.runsc} "\${@:1:$#-1}" ${size} "\${!#}"
`;
}
