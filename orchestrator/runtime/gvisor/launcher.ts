// Starts runsc in namespaces of a machine's own. All of them end with its last process, so no crash leaves a mount.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { joining } from '../../../core/cgroups.ts';
import { SEARCH_PATH } from '../../../core/program.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { LINK } from '../../host/link.ts';
import { setUpScript } from '../../host/namespace.ts';
import { failedToStart } from '../failures.ts';
import type { Place } from '../places.ts';
import type { Resources } from '../runtime.ts';
import { DESCRIPTORS, FLAGS, GUEST_IDS, INSIDE, kernelStarter, SPECIFICATION } from './bundle.ts';
import { portRangeOf } from './connections.ts';

/** The end of what runsc and the guest's init have printed is written here once both have ended. */
const LAST_WORDS_FILE = 'last-words';
const LAST_WORDS_BYTES = 2048;
const START_DEADLINE_MS = scaledTimeout(600_000);
/** runsc always runs its kernel as this user, so each machine maps it to one of its own. */
const NOBODY = 65_534;

/**
 * Without delayed allocation, a commit of the journal also writes the data, as a guest's sync(2) needs. Discards give the
 * host back the space of deleted files. A write that fails stops all later ones, which leaves the journal whole.
 */
const DISK_OPTIONS = 'loop,nodev,nosuid,noatime,nodelalloc,noinit_itable,discard,data_err=abort,errors=remount-ro';

/** This runs in the guest's side of the link, and in a user namespace, once its parent has prepared both. */
const INNER = `
echo
read -r _
ip -batch - <<END
link set lo up
link set eth0 addrgenmode none
address add ${LINK.guest}/30 dev eth0
link set eth0 up
neighbour add ${LINK.gateway} lladdr ${LINK.gatewayMac} dev eth0 nud permanent
route add default via ${LINK.gateway}
END
exec "$@" </dev/null >${INSIDE.bundle}/console 2>&1`;

/**
 * This runs in the machine's folder. `tail` is the keeper: it holds the outer namespaces for as long as the guest has
 * its console open, whether or not a daemon runs.
 */
const OUTER = `
exec ${DESCRIPTORS.agent}<"$AGENT" ${DESCRIPTORS.root}<"$ROOT" ${DESCRIPTORS.checkpoint}<"$CHECKPOINT"
coproc unshare --user --net sh -ec "$INNER" sh "$@"
inner=$COPROC_PID
exec 8>&"\${COPROC[1]}"
read -r _ <&"\${COPROC[0]}"
(
  ${setUpScript(`link add ${LINK.tap} type veth peer name eth0 address ${LINK.guestMac} netns $inner`)}
  echo "$PORTS" >/proc/sys/net/ipv4/ip_local_port_range
  echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets
) &
network=$!
mount -n -t tmpfs -o mode=755,size=1m tmpfs ${INSIDE.bundle}
mkdir ${INSIDE.bundle}/rootfs ${INSIDE.sidecars} ${INSIDE.disk}
mkfifo ${INSIDE.bundle}/console
echo "$SPECIFICATION" >${INSIDE.bundle}/config.json
echo "$STARTER" >${INSIDE.sidecars}/gvisor_sentry
chmod 755 ${INSIDE.sidecars}/gvisor_sentry
: >${INSIDE.runsc} >${INSIDE.rawDisk}
mount -n --bind "$RUNSC" ${INSIDE.runsc}
mount -n --bind disk ${INSIDE.rawDisk}
mount -n -t ext4 -o ${DISK_OPTIONS} disk ${INSIDE.disk}
cat ids >"/proc/$inner/uid_map"
cat ids >"/proc/$inner/gid_map"
wait $network
env -i tail -c ${LAST_WORDS_BYTES} >${LAST_WORDS_FILE} 2>&1 <${INSIDE.bundle}/console &
keeper=$!
echo >&8
wait $inner || { timeout 5 tail --pid=$keeper -s 0.01 -f /dev/null; cat ${LAST_WORDS_FILE} >&2; exit 1; }
echo $keeper $(<${INSIDE.state}/kernel.pid)`;

export interface Launch {
  resources: Resources;
  runsc: string;
  agent: string;
  root: string;
  /** Counts the restores that this guest has been through. */
  life: number;
  /** Without this folder, the guest boots. */
  checkpoint: string | undefined;
}

export interface Processes {
  keeper: number;
  kernel: number;
}

/** The guest runs when this returns. After a failure, the caller ends what is left in the control groups. */
export async function startRunsc(place: Place, launch: Launch): Promise<Processes> {
  const { first, count } = GUEST_IDS;
  await writeFile(join(place.directory, 'ids'), `0 0 1\n${NOBODY} ${place.uid} 1\n${first} ${first} ${count}\n`);
  const action = launch.checkpoint ? ['restore', `--image-path=/proc/self/fd/${DESCRIPTORS.checkpoint}`] : ['run'];
  const runsc = [
    ...[INSIDE.runsc, ...FLAGS, ...action, '--detach'],
    ...[`--bundle=${INSIDE.bundle}`, `--pid-file=${INSIDE.state}/kernel.pid`, place.id],
  ];
  const unshare = ['unshare', '--net', '--mount', '--propagation=slave'];
  const [shell, ...args] = joining(place.cgroups, [...unshare, 'bash', '-ec', `umask 022\n${OUTER}`, 'bash', ...runsc]);
  const child = spawn(shell, args, {
    cwd: place.directory,
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe'],
    env: {
      PATH: SEARCH_PATH,
      GVISOR_SIDECAR_BINARIES_DIR: INSIDE.sidecars,
      INNER,
      SPECIFICATION: JSON.stringify(SPECIFICATION),
      STARTER: kernelStarter(launch.resources),
      PORTS: portRangeOf(launch.life),
      RUNSC: launch.runsc,
      AGENT: launch.agent,
      ROOT: launch.root,
      CHECKPOINT: launch.checkpoint ?? '/dev/null',
    },
  });
  let complaint = '';
  child.stderr.setEncoding('utf8').on('data', (more: string) => (complaint += more));
  try {
    const signal = AbortSignal.timeout(START_DEADLINE_MS);
    const [output] = await Promise.all([text(child.stdout), once(child, 'close', { signal })]);
    const [keeper, kernel] = output.split(' ').map(Number);
    if (keeper && kernel) return { keeper, kernel };
    throw new Error('its launcher was killed');
  } catch (cause) {
    throw failedToStart('gVisor', complaint.replace(/[^!-~]+/g, ' ').trim() || (cause as Error).message, cause);
  }
}

export function readLastWords({ directory }: Place): Promise<string> {
  return readFile(join(directory, LAST_WORDS_FILE), 'utf8').catch(() => '');
}
