import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    testTimeout: 400_000,
    hookTimeout: 400_000,
    fileParallelism: false,
    reporters: 'verbose',
    include: ['test/fleet/*.test.ts'],
    env: { AWS_EC2_METADATA_DISABLED: 'true' },
  },
});
