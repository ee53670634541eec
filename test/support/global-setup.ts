import { findProgram } from '../../core/program.ts';
import { installPackages } from '../../orchestrator/host/packages.ts';

/** The real clients that tests run on the host. Each has the name of its package. */
const CLIENTS = ['curl', 'openssl', 'python3'];

export async function setup() {
  await installPackages(
    CLIENTS.filter((name) => !findProgram(name)),
    (line) => process.stderr.write(`${line}\n`),
  );
}
