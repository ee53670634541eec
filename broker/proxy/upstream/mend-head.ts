// undici refuses some heads that curl, Node and Python all accept. They are mended before its parser sees them. No
// mending can smuggle a reply, since the guest is only sent what that parser made of the head, framed anew.
import { MAX_HEAD_BYTES } from '../bounds.ts';
import type { ReplyParser } from '../private-apis.ts';

const NOTHING = Buffer.alloc(0);
const [CR, LF] = Buffer.from('\r\n');
const STATUS_LINE_START = 'HTTP/';
const INTERIM = /^HTTP\/1\.\d 1(?!01)/;
const MAY_NEED_MENDING = /^HTTP\/1\.(0|1 100)|[ \t]:|\n[ \t]|identity/i;

/** Returns what the parser should be given in place of `parser.parse`. */
export function mendingHeads(parser: ReplyParser): (chunk: Buffer) => void {
  /** The start of a head whose end has not come. */
  let held: Buffer = NOTHING;
  return (chunk) => {
    let bytes = held.length > 0 ? Buffer.concat([held, chunk]) : chunk;
    // Some servers send a line break after a body, which may be read together with the next head.
    if (parser.isAtHead() && bytes[0] === CR && bytes[1] === LF) bytes = bytes.subarray(2);
    const searched = Math.max(0, held.length - 3);
    held = NOTHING;
    for (let from = searched; parser.isAtHead() && startsAsHead(bytes); from = 0) {
      const end = bytes.indexOf('\r\n\r\n', from) + 4;
      if (end < 4) {
        // The parser is left to refuse a head that is too long, is unasked for, or has bare line feeds.
        if (bytes.length > MAX_HEAD_BYTES || !parser.awaitsReply() || bytes.includes('\n\n', from)) break;
        held = bytes;
        return;
      }
      const head = bytes.toString('latin1', 0, end);
      const isInterim = INTERIM.test(head);
      if (!isInterim && !MAY_NEED_MENDING.test(head)) break;
      const mended = Buffer.from(mend(head), 'latin1');
      bytes = bytes.subarray(end);
      if (!isInterim) return parser.parse(Buffer.concat([mended, bytes]));
      parser.parse(mended);
    }
    parser.parse(bytes);
  };
}

function startsAsHead(bytes: Buffer): boolean {
  return bytes.length > 0 && STATUS_LINE_START.startsWith(bytes.toString('latin1', 0, STATUS_LINE_START.length));
}

function mend(head: string): string {
  const closes = /\r\nconnection:.*\bclose\b/i.test(head);
  return (
    head
      // undici takes a 100 that it did not ask for as a fault, and skips any other interim reply.
      .replace(/^(HTTP\/1\.\d) 100/, '$1 102')
      // RFC 9112 asks both of these of a proxy, in sections 5.2 and 5.1.
      .replace(/\r\n[ \t]+/g, ' ')
      .replace(/(\r\n[^\s:]+)[ \t]+:/g, '$1:')
      // RFC 2616 had this name for no coding.
      .replace(/\r\ntransfer-encoding:[ \t]*identity[ \t]*(?=\r\n)/gi, '')
      // In HTTP/1.0, undici would send the next request into a connection that is said to be both kept and closed.
      .replace(/\r\nconnection:.*/gi, (field) => (closes ? field.replace(/keep-alive/gi, 'close') : field))
  );
}
