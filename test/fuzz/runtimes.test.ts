// What the runtimes read from a guest, or from a VMM that a guest has taken over.
import assert from 'node:assert/strict';
import { isIPv4 } from 'node:net';
import { Duplex } from 'node:stream';
import { OutkeyError } from '../../core/errors.ts';
import { LINK } from '../../orchestrator/host/link.ts';
import { surveyTree } from '../../orchestrator/runtime/guest/older-trees.ts';
import { findOutsideConnections } from '../../orchestrator/runtime/gvisor/connections.ts';
import { readDirtyExtents } from '../../orchestrator/runtime/qemu/nbd.ts';
import { bytesOf, chunkSizes, chunksOf, fuzz, mutated, outcomeOf } from './fuzz.ts';

const { signal } = new AbortController();
const BLOCK = 16_384;
const BITMAP = { name: 'taken', diskBytes: 8 * BLOCK, granularity: BLOCK };
const words = (...values) => Buffer.from(Uint32Array.from(values).buffer).swap32().toString('latin1');
const HANDSHAKE = '\0'.repeat(18) + [1, 4, 1].map((type) => words(0, 0, 0, type, 0)).join('') + '\0'.repeat(10);
const status = (...ranges) => words(0, 0x10005, 0, 0, 4 + 4 * ranges.length, 0, ...ranges);
const ANSWERS = [status(BLOCK, 0, 2 * BLOCK, 1, 5 * BLOCK, 0), status(BLOCK, 1) + status(4 * BLOCK, 0, 3 * BLOCK, 1)];

fuzz(
  "QEMU's dirty bitmap gives whole blocks of the disk in order, or is refused",
  300,
  {
    answer: mutated(
      ANSWERS.map((answer) => HANDSHAKE + answer),
      [words(BLOCK), words(2 ** 32 - 1)],
    ),
    sizes: chunkSizes,
  },
  async ({ answer, sizes }) => {
    const chunks = chunksOf(answer, sizes);
    const socket = new Duplex({ read: () => socket.push(chunks.shift() ?? null), write: (_chunk, _, done) => done() });
    const extents = await readDirtyExtents(socket, BITMAP, new AbortController().signal).catch((error) => {
      assert.match(error.message, /unexpected answer/);
      return [];
    });
    let last = 0;
    for (const { start, end } of extents) {
      assert.ok(last <= start && start < end && end <= BITMAP.diskBytes && start % BLOCK === 0 && end % BLOCK === 0);
      last = end;
    }
  },
);

const GUEST = Buffer.from(LINK.guest.split('.').map(Number)).reverse().toString('hex').toUpperCase();
const MAPPED = '0000000000000000FFFF0000';
const SOCKETS = `  sl  local_address rem_address   st
   0: ${GUEST}:8001 0200001D:01BB 01 0
   1: ${GUEST}:8002 0100007F:0050 01 0
   2: ${MAPPED}${GUEST}:8003 ${MAPPED}0200001D:0050 04 0
`;

fuzz(
  "a guest's table of sockets gives only addresses and ports outside it",
  500,
  { table: mutated([SOCKETS], [GUEST, MAPPED, ':', 'FFFF', '7F']) },
  ({ table }) => {
    for (const { port, peer } of findOutsideConnections(table)) {
      assert.ok(isIPv4(peer.address) && peer.address !== LINK.guest && !peer.address.startsWith('127.'));
      for (const each of [port, peer.port]) assert.ok(Number.isInteger(each) && each >= 0 && each < 2 ** 16);
    }
  },
);

const FOUND = ['d 755 2 8:1 1.5 ', 'f 4755 2 8:2 1700000000.0000000050 a', 'p 644 1 8:3 -1.0 b/\xe9', ''].join('\0');

fuzz(
  "an older guest's listing of a tree gives only special bits and valid times, or is refused",
  500,
  { listing: mutated([FOUND], ['!', '9999999999999', '-', '.']) },
  async ({ listing }) => {
    const events = [
      { type: 'stdout', offset: 0, data: bytesOf(listing) },
      { type: 'exit', exitCode: 0 },
    ];
    const agent = { start: () => {}, output: () => events };
    const { value } = await outcomeOf(() => surveyTree(agent, { path: '.', user: 'user' }, signal), OutkeyError);
    for (const { specialBits, time } of value?.details.values() ?? []) {
      assert.equal(specialBits & ~0o7000, 0);
      assert.ok(!time || (!Number.isNaN(time.mtime.getTime()) && time.nanoseconds >= 0 && time.nanoseconds < 1e9));
    }
  },
);
