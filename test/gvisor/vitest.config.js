import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.js';

export default defineConfig({
  test: {
    ...base.test,
    include: ['test/{gvisor,vm}/*.test.ts'],
    // These are about a microVM's raw memory and disk, and about an agent that is older than this runtime.
    exclude: ['test/vm/{incremental,older-agent}.test.ts'],
    env: { AWS_EC2_METADATA_DISABLED: 'true', OUTKEY_TEST_VMM: 'gvisor' },
  },
});
