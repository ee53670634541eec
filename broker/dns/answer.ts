// DNS is never forwarded, so it cannot carry data out. SNI or Host later says which name was meant.
import dnsPacket, { type DecodedPacket } from 'dns-packet';
import { canonicalHost } from '../policy/host.ts';
import type { Opaque } from '../policy/model.ts';
import { guestAddressOf } from '../policy/opaque.ts';

/** The address of every name but a raw TCP host's, from the range that RFC 2544 sets aside. */
export const SYNTHETIC_ADDRESS = '198.18.0.2';

const TTL_SECONDS = 300;
const MAX_QUERY_BYTES = 1232;
const HEADER_BYTES = 12;
const FORMAT_ERROR = 1;
const NOT_IMPLEMENTED = 4;
const OPCODE_MASK = 0x7800;
const ERROR_MASK = 0x000f;

/** The reply to a datagram, or undefined if it is not a query. */
export function answerQuery(
  datagram: Buffer,
  opaque: readonly Opaque[] = [],
  heard?: (name: string) => void,
): Buffer | undefined {
  if (datagram.length < HEADER_BYTES || datagram.length > MAX_QUERY_BYTES) return undefined;
  const id = datagram.readUInt16BE(0);
  const asked = datagram.readUInt16BE(2);
  if (asked >> 15 === 1) return undefined;
  const flags = (asked & (OPCODE_MASK | dnsPacket.RECURSION_DESIRED)) | dnsPacket.RECURSION_AVAILABLE;
  if (asked & OPCODE_MASK) return dnsPacket.encode({ type: 'response', id, flags: flags | NOT_IMPLEMENTED });
  try {
    const response = respondTo(dnsPacket.decode(datagram), opaque);
    heard?.(response.questions?.[0]?.name.toLowerCase() ?? '');
    return dnsPacket.encode({ type: 'response', id, flags, ...response });
  } catch {
    return dnsPacket.encode({ type: 'response', id, flags: flags | FORMAT_ERROR });
  }
}

/** Whether a reply answers its query, if only with no records, as opposed to turning it down. */
export function isAnswer(reply: Buffer): boolean {
  return (reply.readUInt16BE(2) & ERROR_MASK) === 0;
}

function respondTo(
  { questions = [] }: DecodedPacket,
  opaque: readonly Opaque[],
): Pick<DecodedPacket, 'questions' | 'answers'> {
  const [question] = questions;
  if (!question || questions.length > 1) throw new RangeError('A query has one question.');
  if (question.type !== 'A' || question.class !== 'IN') return { questions };
  const name = canonicalHost(question.name);
  const raw = opaque.find(({ kind, host }) => kind === 'tcp' && host === name);
  const data = raw ? guestAddressOf(raw.host) : SYNTHETIC_ADDRESS;
  return { questions, answers: [{ type: 'A', name: question.name, ttl: TTL_SECONDS, data }] };
}
