import { defineConfig } from 'vitest/config';
import { scaledTimeout } from '../../core/time-scale.ts';

export default defineConfig({
  test: {
    testTimeout: scaledTimeout(180_000),
    hookTimeout: scaledTimeout(300_000),
    fileParallelism: false,
    reporters: 'verbose',
    include: ['test/vm/{driver,incremental}.test.ts', 'test/firecracker/*.test.ts'],
    env: { AWS_EC2_METADATA_DISABLED: 'true' },
  },
});
