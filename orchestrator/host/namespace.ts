import { spawn } from 'node:child_process';
import { createSocket, type Socket as DatagramSocket } from 'node:dgram';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { createServer, Socket, type Server } from 'node:net';
import { FORMER_SYNTHETIC_ADDRESS, SYNTHETIC_ADDRESS } from '../../broker/proxy/dns/answer.ts';
import { text } from 'node:stream/consumers';
import { OutkeyError } from '../../core/errors.ts';
import { SEARCH_PATH } from '../../core/program.ts';
import { bindSocket, connectSocket, type Endpoint, inNetworkNamespace, openTapDevice } from './libc.ts';
import { LINK } from './link.ts';

const LISTENER = { address: '127.0.0.1', port: 15001 };
const DNS_PORT = 53;
/** Lookups queue here during a restart, and the default holds only 256. The host's `net.core.rmem_max` caps this. */
const DNS_RECEIVE_BYTES = 512 * 1024;
/** Bounds the guest output that a pause can catch in flight. The agent retains more than this. */
const AGENT_RECEIVE_BYTES = 256 * 1024;

/**
 * Gives a script that sets up the namespace it runs in. `addDevice` is the command of ip(8) that makes the guest's link.
 * Whatever address the guest dials is local here, and all TCP goes to one listener. Nothing leads out.
 * UDP gets "port unreachable", which the kernel sends only from an address of its own.
 */
export const setUpScript = (addDevice: string): string => `
[ ! -d /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
echo 0 >/proc/sys/net/ipv4/icmp_ratelimit
ip -batch - <<END
link set lo up
address add ${SYNTHETIC_ADDRESS}/32 dev lo
address add ${FORMER_SYNTHETIC_ADDRESS}/32 dev lo
${addDevice}
link set ${LINK.tap} address ${LINK.gatewayMac} up
address add ${LINK.gateway}/30 dev ${LINK.tap}
neighbour add ${LINK.guest} lladdr ${LINK.guestMac} dev ${LINK.tap} nud permanent
route add local default dev lo table 1
rule add iif ${LINK.tap} lookup 1
END
nft 'table ip outkey {
  chain broker {
    type filter hook prerouting priority mangle
    iifname ${LINK.tap} meta l4proto tcp tproxy to ${LISTENER.address}:${LISTENER.port} accept
  }
}'`;

const SET_UP = `${setUpScript(`tuntap add ${LINK.tap} mode tap vnet_hdr user $1`)}
echo ready
read -r _`;

/**
 * A sandbox's network namespace. It has no name: the kernel frees it with its last process and socket,
 * so that no crash can leave one behind.
 */
export class NetworkNamespace {
  #fd: number | undefined;

  private constructor(pid: number | undefined) {
    this.#fd = openSync(`/proc/${pid}/ns/net`, 'r');
  }

  /** A child process sets the namespace up, since that takes tens of milliseconds. `uid` may open the TAP device. */
  static async create(uid: number): Promise<NetworkNamespace> {
    const child = spawn('unshare', ['--net', 'sh', '-ec', SET_UP, 'sh', String(uid)], { env: { PATH: SEARCH_PATH } });
    const complaint = text(child.stderr);
    const ready = await Promise.race([
      once(child.stdout, 'data').then(() => true),
      once(child, 'close').then(() => false),
    ]);
    if (!ready) {
      throw new OutkeyError(
        'host_failure',
        `Cannot set up a network namespace: ${(await complaint).trim()}`,
        'Run as root, on a kernel with the tun and nft_tproxy modules.',
      );
    }
    try {
      return new NetworkNamespace(child.pid);
    } finally {
      child.stdin.destroy();
    }
  }

  static of(pid: number): NetworkNamespace {
    return new NetworkNamespace(pid);
  }

  /** Runs a synchronous action in the namespace. The sockets and processes that the action makes stay there. */
  enter<T>(action: () => T): T {
    if (this.#fd === undefined)
      throw new OutkeyError('conflict', 'The VM has stopped.', 'Check its state with `outkey ls`.');
    return inNetworkNamespace(this.#fd, action);
  }

  openTap(): number {
    return this.enter(() => openTapDevice(LINK.tap));
  }

  dialAgent(): Socket {
    const agent = { address: LINK.guest, port: LINK.agentPort };
    const fd = this.enter(() => connectSocket(agent, { receiveBuffer: AGENT_RECEIVE_BYTES }));
    return new Socket({ fd, readable: true, writable: true }).setNoDelay();
  }

  /** Sends the guest a SYN that claims to be from `from`. The caller closes the socket. */
  knock(from: Endpoint, port: number): number {
    return this.enter(() => connectSocket({ address: LINK.guest, port }, { reuseAddress: 1, transparent: 1 }, from));
  }

  /** Opens the two sockets at which all of the guest's traffic ends. */
  async openBrokerSockets(): Promise<{ tcp: Server; dns: DatagramSocket }> {
    const tcp = createServer({ pauseOnConnect: true }, (early) => early.destroy());
    const dns = createSocket('udp4');
    try {
      tcp.listen({ fd: this.enter(() => bindSocket('tcp', LISTENER, { reuseAddress: 1, transparent: 1 })) });
      const resolver = { address: LINK.gateway, port: DNS_PORT };
      dns.bind({ fd: this.enter(() => bindSocket('udp', resolver, { receiveBuffer: DNS_RECEIVE_BYTES })) });
      if (!tcp.listening) await once(tcp, 'listening');
      return { tcp, dns };
    } catch (error) {
      tcp.close();
      dns.close();
      throw error;
    }
  }

  close(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
  }
}
