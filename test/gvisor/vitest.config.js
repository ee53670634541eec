import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.js';

export default defineConfig({
  test: {
    ...base.test,
    include: ['test/{gvisor,vm}/*.test.ts'],
    // This one compares a microVM's raw memory and disk with its snapshots.
    exclude: ['test/vm/incremental.test.ts'],
    env: { AWS_EC2_METADATA_DISABLED: 'true', OUTKEY_TEST_VMM: 'gvisor' },
  },
});
