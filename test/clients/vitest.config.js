import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    // The timeouts only end a hang. An emulated guest takes minutes to install a Java runtime.
    testTimeout: 1_200_000,
    hookTimeout: 1_200_000,
    fileParallelism: false,
    reporters: 'verbose',
    include: ['test/clients/*.test.ts'],
    globalSetup: 'test/support/global-setup.ts',
    env: { AWS_EC2_METADATA_DISABLED: 'true' },
  },
});
