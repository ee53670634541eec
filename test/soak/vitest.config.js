import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    testTimeout: 0,
    hookTimeout: 300_000,
    include: ['test/soak/*.test.ts'],
    disableConsoleIntercept: true,
    env: { AWS_EC2_METADATA_DISABLED: 'true' },
  },
});
