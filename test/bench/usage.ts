// What a home's daemon and its workers use.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { childrenOf } from '../support/processes.ts';

const TICK_MS = 10;

export async function usageOf(world) {
  const daemon = await world.daemonPid();
  const workers = childrenOf(daemon).filter(({ argv }) => argv[0] === process.execPath);
  const pids = [daemon, ...workers.map(({ pid }) => pid)];
  const total = (read) => pids.reduce((sum, pid) => sum + read(pid), 0);
  // The audit log is meant to grow. The bare host's files are the benchmark's own.
  const du = execFileSync('du', ['-sk', '--exclude=audit', '--exclude=bare', '--exclude=machines', world.home.root]);
  return {
    memoryMB:
      total((pid) => Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024) / 1e6,
    descriptors: total((pid) => readdirSync(`/proc/${pid}/fd`).length),
    diskMB: (parseInt(du) * 1024) / 1e6,
    cpuMs: total((pid) => {
      const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
      return TICK_MS * (Number(fields[11]) + Number(fields[12]));
    }),
  };
}
