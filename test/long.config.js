import { defineConfig } from 'vitest/config';
import usual, { FEATURES, SLOW } from '../vitest.config.js';

export default defineConfig({ test: { ...usual.test, include: SLOW, exclude: FEATURES } });
