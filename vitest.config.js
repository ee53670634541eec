import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    // The timeouts only end a hang. No test asserts on speed.
    testTimeout: 180_000,
    hookTimeout: 300_000,
    maxWorkers: 2,
    include: ['test/{unit,integration,vm}/**/*.test.ts'],
    globalSetup: 'test/support/global-setup.ts',
    env: { AWS_EC2_METADATA_DISABLED: 'true' },
  },
});
