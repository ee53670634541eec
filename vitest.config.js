import { defineConfig } from 'vitest/config';
import { probeKvm } from './orchestrator/host/kvm.ts';

/** What `npm test` leaves out, since it must stay quick on two cores without KVM. */
export const SLOW = [
  'test/vm/!(main-job|secrecy|isolation|branch|protocols).test.ts',
  'test/integration/{audit-displaced,bounds,broker-command,ca-import,company-network}.test.ts',
  // These need programs that Debian lacks.
  'test/integration/{bucket,github-preset,key-rotation,kms,revocation,sigv4,sources}.test.ts',
  'test/service/fleet.test.ts',
];

/**
 * `npm run test:features` runs these slow tests, and `npm run test:long` the others. CI has no time for both, and
 * docs/security.md cites none of these.
 */
export const FEATURES = [
  'test/vm/{agent,api-access,audit,ca-import,concurrency,console,console-fleet,demo,e2b,everyday,files}.test.ts',
  'test/vm/{incremental,processes,restart,restart-command,revocation,sdk,setup}.test.ts',
  'test/integration/{bounds,ca-import,company-network,kms,revocation,sigv4,sources}.test.ts',
];

const VMM = process.env.OUTKEY_TEST_VMM ?? (probeKvm().status === 'usable' ? 'firecracker' : 'qemu');

export default defineConfig({
  test: {
    // The timeouts only end a hang. No test asserts on speed.
    testTimeout: 180_000,
    hookTimeout: 300_000,
    maxWorkers: 2,
    include: ['test/{unit,service,integration,fuzz,docs,vm}/**/*.test.ts'],
    exclude: SLOW,
    globalSetup: 'test/support/global-setup.ts',
    reporters: ['default', './test/support/skip-reporter.ts'],
    env: {
      AWS_EC2_METADATA_DISABLED: 'true',
      OUTKEY_TEST_VMM: VMM,
      // No test downloads gVisor, and `auto` gives the same runtime whatever the cache holds.
      ...(VMM !== 'gvisor' && { OUTKEY_RUNSC: 'none' }),
      // /tmp is often mounted nodev, where Firecracker's jail cannot work.
      ...(VMM === 'firecracker' && { TMPDIR: '/var/tmp' }),
    },
  },
});
