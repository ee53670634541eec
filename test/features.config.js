import { defineConfig } from 'vitest/config';
import usual, { FEATURES } from '../vitest.config.js';

export default defineConfig({ test: { ...usual.test, include: FEATURES, exclude: [] } });
