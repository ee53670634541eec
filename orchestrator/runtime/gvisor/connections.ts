// A restored guest still believes in its connections to the outside, and has no call with which to reset them.
import { closeSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { codeOf } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import type { Endpoint } from '../../host/libc.ts';
import { LINK } from '../../host/link.ts';
import type { NetworkNamespace } from '../../host/namespace.ts';
import type { Agent } from '../guest/agent.ts';
import { readSystemFile } from '../guest/system-files.ts';

/** A table of this size has over 50,000 sockets. */
const MAX_TABLE_BYTES = 8 * MIB;
const KNOCKS_AT_ONCE = 64;
/**
 * This is a row of /proc/net/tcp, or of tcp6 with IPv4 addresses, in a state that still waits for the peer's data:
 * ESTABLISHED, FIN_WAIT1 or FIN_WAIT2.
 */
const WAITING =
  /^ *\d+: (?:0{16}FFFF0000)?([\dA-F]{8}):([\dA-F]{4}) (?:0{16}FFFF0000)?([\dA-F]{8}):([\dA-F]{4}) 0[145] /gm;

const PORTS = { first: 4096, perLife: 7500, lives: 8 };

/**
 * A guest keeps its closed connections for a minute, and ignores a new one from the same port. So in each of its lives
 * the host dials from other ports.
 */
export function portRangeOf(life: number): string {
  const first = PORTS.first + (life % PORTS.lives) * PORTS.perLife;
  return `${first} ${first + PORTS.perLife - 1}`;
}

export function findOutsideConnections(table: string): { port: number; peer: Endpoint }[] {
  return [...table.matchAll(WAITING)]
    .map(([, local = '', port = '', address = '', peerPort = '']) => ({
      local: addressOf(local),
      port: parseInt(port, 16),
      peer: { address: addressOf(address), port: parseInt(peerPort, 16) },
    }))
    .filter(({ local, peer }) => local === LINK.guest && peer.address !== local && !peer.address.startsWith('127.'))
    .map(({ port, peer }) => ({ port, peer }));
}

/**
 * A SYN on an open connection makes the guest say where that stands (RFC 5961, section 4). The host does not know the
 * connection, and answers with a reset that fits. So a reader gets an error, and never an end of file.
 */
export async function resetCutConnections(agent: Agent, namespace: Pick<NetworkNamespace, 'knock'>): Promise<void> {
  for (const path of ['/proc/net/tcp', '/proc/net/tcp6']) {
    const connections = findOutsideConnections((await readSystemFile(agent, path, MAX_TABLE_BYTES)) ?? '');
    for (const [index, { port, peer }] of connections.entries()) {
      try {
        closeSync(namespace.knock(peer, port));
      } catch (error) {
        // The host does know this one, so it was opened after the restore.
        if (codeOf(error) !== 'EADDRINUSE' && codeOf(error) !== 'EADDRNOTAVAIL') throw error;
      }
      if (index % KNOCKS_AT_ONCE === KNOCKS_AT_ONCE - 1) await setImmediate();
    }
  }
}

function addressOf(littleEndianHex: string): string {
  return Buffer.from(littleEndianHex, 'hex').reverse().join('.');
}
