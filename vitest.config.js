import { defineConfig } from 'vitest/config';
import { probeKvm } from './orchestrator/host/kvm.ts';

/** What `npm run test:long` runs in place of `npm test`, which must stay quick on two cores without KVM. */
export const LONG = [
  'test/vm/!(main-job|secrecy|isolation|branch|protocols).test.ts',
  'test/integration/{audit-displaced,bounds,broker-command,ca-import,company-network}.test.ts',
  // These need programs that Debian lacks.
  'test/integration/{bucket,github-preset,key-rotation,kms,revocation,sigv4,sources}.test.ts',
  'test/service/fleet.test.ts',
];

const VMM = process.env.OUTKEY_TEST_VMM ?? (probeKvm().status === 'usable' ? 'firecracker' : 'qemu');

export default defineConfig({
  test: {
    // The timeouts only end a hang. No test asserts on speed.
    testTimeout: 180_000,
    hookTimeout: 300_000,
    maxWorkers: 2,
    include: ['test/{unit,service,integration,fuzz,docs,vm}/**/*.test.ts'],
    exclude: LONG,
    globalSetup: 'test/support/global-setup.ts',
    reporters: ['default', './test/support/skip-reporter.ts'],
    env: {
      AWS_EC2_METADATA_DISABLED: 'true',
      OUTKEY_TEST_VMM: VMM,
      // /tmp is often mounted nodev, where Firecracker's jail cannot work.
      ...(VMM === 'firecracker' && { TMPDIR: '/var/tmp' }),
    },
  },
});
