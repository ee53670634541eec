// The benchmark's processes, each kept to one core.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { childrenOf } from '../../support/broker.ts';

const START_TIMEOUT_MS = 60_000;
/** /proc counts in hundredths of a second. */
const TICK_US = 10_000;

export class Programs {
  #folder;
  #running = [];

  constructor(folder) {
    this.#folder = folder;
  }

  /** It inherits no environment, so no proxy or telemetry setting reaches it. Its output goes to NAME.log. */
  start(name, core, command, { env, ipc } = {}) {
    const log = join(this.#folder, `${name}.log`);
    const output = openSync(log, 'a');
    const child = spawn('taskset', ['--cpu-list', core, ...command].map(String), {
      cwd: this.#folder,
      env: { PATH: process.env.PATH, HOME: this.#folder, ...env },
      stdio: ['ignore', output, output, ...(ipc ? ['ipc'] : [])],
    });
    closeSync(output);
    const exited = once(child, 'exit');
    const failed = exited.then(() => {
      throw new Error(`${name} has ended. The end of its output:\n${readFileSync(log, 'utf8').slice(-2000)}`);
    });
    failed.catch(() => {});
    this.#running.push({ child, exited });
    return {
      cpuUs: () => cpuUsOf(child.pid),
      listening: (port) => Promise.race([failed, untilListening(name, port, child)]),
      async ask(question) {
        child.send(question);
        const [answer] = await Promise.race([failed, once(child, 'message')]);
        return answer;
      },
    };
  }

  async stop() {
    for (const { child } of this.#running) child.kill();
    await Promise.all(this.#running.map(({ exited }) => exited));
  }
}

/** Those that this process may use. */
export function allowedCores() {
  const [, list] = /^Cpus_allowed_list:\s*(.*)/m.exec(readFileSync('/proc/self/status', 'utf8'));
  return list.split(',').flatMap((range) => {
    const [first, last = first] = range.split('-').map(Number);
    return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
  });
}

/** User and system time, with that of its children. */
function cpuUsOf(pid) {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ').slice(11).map(Number);
  return childrenOf(pid).reduce((sum, child) => sum + cpuUsOf(child), (user + system) * TICK_US);
}

async function untilListening(name, port, child) {
  for (
    const deadline = Date.now() + START_TIMEOUT_MS;
    Date.now() < deadline && child.exitCode === null;
    await sleep(100)
  ) {
    const socket = connect(port, '127.0.0.1');
    const isOpen = await once(socket, 'connect').catch(() => false);
    socket.destroy();
    if (isOpen) return;
  }
  throw new Error(`${name} does not listen on port ${port}. Check that its version takes the benchmark's settings.`);
}
