import { afterAll, beforeAll } from 'vitest';
import { startPostgres } from './postgres.ts';

/** One server for a file's tests. */
export function usePostgres() {
  const server = {};
  beforeAll(async () => void (server.postgres = await startPostgres()));
  afterAll(() => server.postgres?.close());
  return server;
}
