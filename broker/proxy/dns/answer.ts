// DNS is never forwarded, so it cannot carry data out. SNI or Host later says which name was meant.
import dnsPacket, { type Question } from 'dns-packet';
import ipaddr from 'ipaddr.js';
import { canonicalHost } from '../../net/host.ts';
import { guestAddressOf } from '../../policy/passthrough.ts';

/**
 * The address of every name but a raw TCP or PostgreSQL host's. It exists only in a sandbox's namespace. Agents' fetch tools refuse
 * every special-purpose range, so this is from an ordinary block that serves nothing to the public.
 */
export const SYNTHETIC_ADDRESS = '29.0.0.2';
/** A guest from the first release may still hold this one in memory. */
export const FORMER_SYNTHETIC_ADDRESS = '198.18.0.2';

const TTL_SECONDS = 300;
const MAX_QUERY_BYTES = 1232;
const HEADER_BYTES = 12;
const FORMAT_ERROR = 1;
const NOT_IMPLEMENTED = 4;
const OPCODE_MASK = 0x7800;
const ERROR_MASK = 0x000f;
const MAX_LABEL_BYTES = 63;
const TYPE_AND_CLASS_BYTES = 4;
/** The start of a record: a pointer to the question's name, then type A and class IN. */
const ABOUT_THE_QUESTION = Buffer.from([0xc0, HEADER_BYTES, 0, 1, 0, 1]);

/** The reply to a datagram, or undefined if it is not a query. */
export function answerQuery(
  datagram: Buffer,
  rawHosts: readonly string[] = [],
  heard?: (name: string) => void,
): Buffer | undefined {
  if (datagram.length < HEADER_BYTES || datagram.length > MAX_QUERY_BYTES) return undefined;
  const id = datagram.readUInt16BE(0);
  const asked = datagram.readUInt16BE(2);
  if (asked >> 15 === 1) return undefined;
  const flags = (asked & (OPCODE_MASK | dnsPacket.RECURSION_DESIRED)) | dnsPacket.RECURSION_AVAILABLE;
  if (asked & OPCODE_MASK) return dnsPacket.encode({ type: 'response', id, flags: flags | NOT_IMPLEMENTED });
  try {
    const [question, ...more] = dnsPacket.decode(datagram).questions ?? [];
    if (!question || more.length > 0) throw new RangeError('A query has one question.');
    const repeated = questionBytes(datagram);
    const records = recordsFor(question, rawHosts);
    heard?.(question.name.toLowerCase());
    const header = dnsPacket.encode({ type: 'response', id, flags });
    header.writeUInt16BE(1, 4);
    header.writeUInt16BE(records.length, 6);
    return Buffer.concat([header, repeated, ...records]);
  } catch {
    return dnsPacket.encode({ type: 'response', id, flags: flags | FORMAT_ERROR });
  }
}

/** Whether a reply answers its query, if only with no records, as opposed to turning it down. */
export function isAnswer(reply: Buffer): boolean {
  return (reply.readUInt16BE(2) & ERROR_MASK) === 0;
}

/**
 * Returns the question's bytes as they were sent. A label may hold any byte, so dns-packet cannot write back every name
 * that it reads.
 */
function questionBytes(datagram: Buffer): Buffer {
  let at = HEADER_BYTES;
  for (let length; (length = datagram.readUInt8(at++)) > 0; at += length) {
    if (length > MAX_LABEL_BYTES) throw new RangeError('The first name has nothing to point back to.');
  }
  return datagram.subarray(HEADER_BYTES, at + TYPE_AND_CLASS_BYTES);
}

function recordsFor(question: Question, rawHosts: readonly string[]): Buffer[] {
  if (question.type !== 'A' || question.class !== 'IN') return [];
  const address = ipaddr.IPv4.parse(addressFor(canonicalHost(question.name), rawHosts)).toByteArray();
  const ttl = Buffer.alloc(4);
  ttl.writeUInt32BE(TTL_SECONDS);
  return [Buffer.concat([ABOUT_THE_QUESTION, ttl, Buffer.from([0, address.length, ...address])])];
}

function addressFor(name: string | undefined, rawHosts: readonly string[]): string {
  if (name !== undefined && rawHosts.includes(name)) return guestAddressOf(name);
  // RFC 6761 gives these names to the machine that asks.
  return name?.endsWith('.localhost') ? '127.0.0.1' : SYNTHETIC_ADDRESS;
}
