import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    // The timeouts only end a hang. An install from git fetches the compiler and runs it.
    testTimeout: 1_200_000,
    hookTimeout: 1_200_000,
    reporters: 'verbose',
    include: ['test/install/*.test.ts'],
    globalSetup: 'test/support/global-setup.ts',
  },
});
