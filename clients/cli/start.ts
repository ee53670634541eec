import { codeOf } from '../../core/errors.ts';
import { reportFailure } from './output.ts';
import { createProgram } from './program.ts';

process.stdout.on('error', (error) => {
  if (codeOf(error) !== 'EPIPE') throw error;
});
// A stderr error cannot be reported anywhere, and a log on a full disk must not end the daemon.
process.stderr.on('error', () => {});

try {
  await createProgram().parseAsync();
} catch (error) {
  reportFailure(error);
  process.exitCode = 1;
}
