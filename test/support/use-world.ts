import { afterAll, afterEach, beforeAll } from 'vitest';
import { World } from './world.ts';

/** A world for the whole file. Each test starts with no sandboxes. */
export function useWorld(config, prepare) {
  const world = new World();
  beforeAll(async () => void (await world.open(config, prepare)));
  afterEach(() => world.removeAll());
  afterAll(() => world.close());
  return world;
}
