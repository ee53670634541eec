// Everything that the driver asks of Firecracker. Paths are the jail's.
import { MIB } from '../../../core/units.ts';
import { LINK } from '../../host/link.ts';
import { DEVICES_OUT } from '../microvm/vmm-files.ts';
import type { Resources } from '../runtime.ts';
import type { ApiRequest } from './api.ts';

/** A snapshot names its drives by path and cannot be told otherwise, so every jail has the same names. */
export const FILES = {
  root: 'root.erofs',
  disk: 'disk',
  kernel: 'kernel',
  initramfs: 'initramfs',
  memoryIn: 'memory.in',
  devicesIn: 'devices.in',
  memoryOut: 'memory.out',
  devicesOut: DEVICES_OUT,
} as const;

const KERNEL_ARGUMENTS = [
  'console=ttyS0',
  '8250.nr_uarts=1',
  'reboot=k',
  'i8042.noaux',
  'i8042.nomux',
  'i8042.dumbkbd',
  'swiotlb=noforce',
];

const perSecond = (size: number): object => ({ size, refill_time: 1000 });
/** These limits are above what an agent's work needs, and below what would starve a host. Snapshots save them. */
const DRIVE_LIMIT = { bandwidth: perSecond(512 * MIB), ops: perSecond(20_000) };
const LINK_LIMIT = { bandwidth: perSecond(256 * MIB), ops: perSecond(100_000) };

export function bootRequests(resources: Resources, kernelArguments: readonly string[]): ApiRequest[] {
  const drive = (id: 'root' | 'disk', options: object): ApiRequest => [
    'PUT',
    `/drives/${id}`,
    // The initramfs mounts them, so neither is the root device.
    { drive_id: id, path_on_host: FILES[id], is_root_device: false, rate_limiter: DRIVE_LIMIT, ...options },
  ];
  const link = { iface_id: 'net', host_dev_name: LINK.tap, guest_mac: LINK.guestMac };
  const source = { kernel_image_path: FILES.kernel, initrd_path: FILES.initramfs };
  return [
    [
      'PUT',
      '/machine-config',
      { vcpu_count: resources.cpus, mem_size_mib: resources.memoryMiB, track_dirty_pages: true },
    ],
    ['PUT', '/boot-source', { ...source, boot_args: [...KERNEL_ARGUMENTS, ...kernelArguments].join(' ') }],
    drive('root', { is_read_only: true }),
    // By default a guest's fsync would not reach the host's disk.
    drive('disk', { is_read_only: false, cache_type: 'Writeback' }),
    ['PUT', '/network-interfaces/net', { ...link, rx_rate_limiter: LINK_LIMIT, tx_rate_limiter: LINK_LIMIT }],
    // The balloon stays empty. It is there so that the host gets back the pages that the guest frees.
    ['PUT', '/balloon', { amount_mib: 0, deflate_on_oom: true, free_page_reporting: true }],
    ['PUT', '/actions', { action_type: 'InstanceStart' }],
  ];
}

/** This must be the first request, since Firecracker refuses a load after any other configuration. */
export const LOAD: ApiRequest = [
  'PUT',
  '/snapshot/load',
  {
    snapshot_path: FILES.devicesIn,
    mem_backend: { backend_type: 'File', backend_path: FILES.memoryIn },
    track_dirty_pages: true,
    resume_vm: false,
  },
];

export const FREEZE: ApiRequest = ['PATCH', '/vm', { state: 'Paused' }];
export const THAW: ApiRequest = ['PATCH', '/vm', { state: 'Resumed' }];

/** Each diff merges into the same file, which so holds every page written since the boot or the load. */
export const SAVE: ApiRequest = [
  'PUT',
  '/snapshot/create',
  { snapshot_type: 'Diff', snapshot_path: FILES.devicesOut, mem_file_path: FILES.memoryOut },
];
