import { closeSync, existsSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { codeOf } from '../../core/errors.ts';

/** "Blocked" means that the host has KVM, but this process may not use it. */
export type Kvm = { status: 'usable' } | { status: 'absent' | 'blocked'; cause: string; fix: string };

/** Only KVM on a CPU's own virtualisation counts, since the hardware boundary is what it is wanted for. */
export function probeKvm(
  cpuinfo = readFileSync('/proc/cpuinfo', 'utf8'),
  device = '/dev/kvm',
  modules = '/sys/module',
): Kvm {
  if (!/^flags\s*:.*\b(vmx|svm)\b/m.test(cpuinfo)) {
    const fix =
      'Use a bare-metal host, or turn on virtualisation in the firmware or nested virtualisation in the cloud.';
    return { status: 'absent', cause: 'the CPU offers no hardware virtualisation', fix };
  }
  try {
    closeSync(openSync(device, 'r+'));
    return { status: 'usable' };
  } catch (error) {
    // With the module loaded, a missing device has been hidden from us.
    const loaded = ['kvm_intel', 'kvm_amd'].some((name) => existsSync(join(modules, name)));
    if (!loaded && ['ENOENT', 'ENODEV', 'ENXIO'].includes(codeOf(error) ?? '')) {
      const fix = 'Run `modprobe kvm_intel` or `modprobe kvm_amd`.';
      return { status: 'absent', cause: `there is no ${device}`, fix };
    }
    const fix = `Run as root, and allow ${device} in the container or service. To do without, write \`vmm: gvisor\` or \`vmm: qemu\` in config.yaml.`;
    return { status: 'blocked', cause: `${device} cannot be opened (${codeOf(error)})`, fix };
  }
}
