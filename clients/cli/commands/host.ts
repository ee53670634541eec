import { setTimeout as sleep } from 'node:timers/promises';
import { Argument, type Command } from 'commander';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { type Home, locateHome } from '../../../core/home.ts';
import { ensureDaemon, findDaemon, requireShortHome, type StartReport, waitForDaemon } from '../../sdk/daemon.ts';
import type { Transport } from '../../sdk/transport.ts';
import { printJson, printTable, progress, reportFailure } from '../output.ts';
import { exitCodeOf, nextSignal } from '../exit.ts';
import { BUILT_IN_TEMPLATES, type BuiltIn } from '../../../guest-image/roots.ts';

const STOP_DEADLINE_SECONDS = 120;

export function registerHostCommands(program: Command): void {
  program
    .command('setup')
    .description('install missing packages and the runtime, and build the guest image')
    .addArgument(
      new Argument('[template...]', 'built-in templates to build now, not on first use').choices(BUILT_IN_TEMPLATES),
    )
    .action(setUp);
  program
    .command('doctor')
    .description('check the host, and suggest fixes')
    .option('--json', 'print JSON Lines')
    .action(doctor);
  program.command('serve').description('run the daemon in the foreground').action(serve);
  program
    .command('down')
    .description('let requests finish and stop the daemon; sandboxes keep running offline')
    .action(down);
  program
    .command('restart')
    .description('let requests finish and start a new daemon, through systemd if that runs it')
    .action(restart);
}

async function setUp(templates: BuiltIn[]): Promise<void> {
  const setup = await import('../../../orchestrator/setup.ts');
  const interrupted = new AbortController();
  void nextSignal().then((signal) => interrupted.abort(signal));
  try {
    await setup.setUp(locateHome(), templates, progress, interrupted.signal);
    progress('Outkey is set up.');
  } catch (error) {
    // A terminal's Ctrl-C can reach a child first, whose failure then arrives just before our signal.
    await sleep(20);
    if (!interrupted.signal.aborted) throw error;
    progress('Interrupted. Run `outkey setup` again to continue.');
    process.exitCode = exitCodeOf(interrupted.signal.reason as NodeJS.Signals);
  }
}

async function doctor(options: { json?: boolean }): Promise<void> {
  const { examine } = await import('../../../orchestrator/doctor.ts');
  const findings = await examine(locateHome());
  if (findings.some(({ status }) => status === 'failed')) process.exitCode = 1;
  if (options.json) return findings.forEach((finding) => printJson(finding));
  const rows = findings.flatMap(({ check, status, detail, fix }) => [
    [check, status, detail],
    ...(fix ? [['', '', `fix: ${fix}`]] : []),
  ]);
  printTable(['CHECK', 'STATUS', 'DETAIL'], rows);
}

async function serve(): Promise<void> {
  const [{ startDaemon }, { pino }] = await Promise.all([import('../../../orchestrator/daemon.ts'), import('pino')]);
  const log = pino({ base: undefined, timestamp: pino.stdTimeFunctions.isoTime }, process.stderr);
  process.on('uncaughtExceptionMonitor', (err) =>
    log.fatal({ err }, 'the daemon stops; its sandboxes have no network until it is started again'),
  );
  // The command that started the daemon may have exited, so a failure to report to it is ignored.
  const report = (message: StartReport): Promise<void> =>
    new Promise((resolve) =>
      process.connected ? process.send?.(message, undefined, undefined, () => resolve()) : resolve(),
    );
  const home = locateHome();
  const signalled = nextStopSignal();
  // SIGHUP must not end the daemon at any time. One that comes during the start is acted on afterwards.
  let isReloadDue = false;
  let onHangUp = (): void => void (isReloadDue = true);
  process.on('SIGHUP', () => onHangUp());
  try {
    requireShortHome(home);
    const daemon = await startDaemon(home, { log });
    onHangUp = () => void daemon.reload();
    if (isReloadDue) onHangUp();
    await report({ ready: true });
    const signal = await Promise.race([signalled, daemon.stopRequested]);
    onHangUp = () => {};
    log.info({ signal }, 'the daemon begins to stop');
    await daemon.stop();
    log.info('the daemon has stopped');
  } catch (thrown) {
    const error =
      thrown instanceof OutkeyError ? thrown : new OutkeyError('internal', messageOf(thrown), 'Run `outkey doctor`.');
    await report({ code: error.code, message: error.message, fix: error.fix });
    reportFailure(error);
    process.exitCode = 1;
  }
  // The VMs' monitors are still connected, and would keep the process alive.
  process.exit();
}

/** A second signal ends the process at once, as a crash would. */
function nextStopSignal(): Promise<NodeJS.Signals> {
  return new Promise((resolve) => {
    const receive = (signal: NodeJS.Signals): void => {
      process.off('SIGINT', receive).off('SIGTERM', receive);
      resolve(signal);
    };
    process.on('SIGINT', receive).on('SIGTERM', receive);
  });
}

async function down(): Promise<void> {
  const home = locateHome();
  const daemon = await findDaemon(home);
  return daemon ? stopDaemon(home, daemon) : progress('No daemon is running.');
}

async function restart(): Promise<void> {
  const [{ loadConfig }, supervisor] = await Promise.all([
    import('../../../core/config.ts'),
    import('../supervisor.ts'),
  ]);
  const home = locateHome();
  // A file that does not load must leave the old daemon running.
  loadConfig(home);
  const daemon = await findDaemon(home);
  const pid = (await daemon?.call<{ pid: number }>('GET', '/healthz'))?.pid;
  const isSupervised = pid !== undefined && !(await supervisor.wasStartedOnDemand(home, pid));
  const unit = await (isSupervised ? supervisor.unitRunning(pid) : supervisor.unitServing(home));
  if (isSupervised && !unit) {
    throw new OutkeyError(
      'conflict',
      `The daemon, process ${pid}, runs as \`outkey serve\` under a terminal or a supervisor.`,
      'Restart it there. To move it to the background, run `outkey down` first.',
    );
  }
  if (daemon && !isSupervised) await stopDaemon(home, daemon);
  if (unit) await supervisor.restartUnit(unit);
  await (unit ? waitForDaemon(home, `See \`journalctl -u ${unit}\`.`) : ensureDaemon(home));
  progress(`${daemon ? 'Restarted' : 'Started'} the daemon${unit ? `, as ${unit}` : ''}.`);
}

async function stopDaemon(home: Home, daemon: Transport): Promise<void> {
  const { lockFile } = await import('../../../core/lock.ts');
  const { pid } = await daemon.call<{ pid: number }>('POST', '/v1/shutdown');
  const lock = await lockFile(home.daemonLock, STOP_DEADLINE_SECONDS);
  if (!lock)
    throw new OutkeyError('conflict', 'The daemon has not stopped.', `Kill process ${pid}. That loses nothing.`);
  lock.release();
}
