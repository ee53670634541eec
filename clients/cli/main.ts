#!/usr/bin/env node
// Distributions ship Nodes as old as 12, which cannot even parse the rest, so this file uses no newer syntax.
const [LEAST_MAJOR, LEAST_MINOR] = [20, 19];
/** Node exits with this when a top-level await never settles, but not if that is in a module that was loaded late. */
const UNSETTLED = 13;

const found = process.versions.node;
const [major = 0, minor = 0] = found.split('.').map(Number);

if (major < LEAST_MAJOR || (major === LEAST_MAJOR && minor < LEAST_MINOR)) {
  const cause = `Outkey needs Node ${LEAST_MAJOR}.${LEAST_MINOR} or later, and ${process.execPath} is ${found}.`;
  process.stderr.write(`${cause} Install a newer one. If you have one, sudo hides it: sudo env "PATH=$PATH" outkey\n`);
  process.exitCode = 1;
} else {
  const markUnsettled = (): void => void (process.exitCode = UNSETTLED);
  process.once('beforeExit', markUnsettled);
  void import('./start.ts').then(() => process.off('beforeExit', markUnsettled));
}
