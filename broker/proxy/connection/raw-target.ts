// curl sends a query as it was typed, and Node's HTTP/1.1 parser refuses bytes above 127 in a request's target. The
// parser is given a stand-in for such a target, and the request then gets its own back.

const REQUEST_LINE = /^([A-Z]+ )([!-~\x80-\xff]+) HTTP\/1\.[01]\r\n/;

/** What Node's HTTP server says of bytes that it could not parse. */
export interface ParseError extends Error {
  readonly code?: string;
  readonly rawPacket?: Buffer;
  readonly bytesParsed?: number;
}

/** Returns undefined unless the error lies in the target of a request line at the start of its packet. */
export function maskTarget(error: ParseError): { target: string; packet: Buffer } | undefined {
  const { code, rawPacket, bytesParsed = 0 } = error;
  if (code !== 'HPE_INVALID_URL' || !rawPacket || (rawPacket[bytesParsed] ?? 0) < 0x80) return undefined;
  const [, method = '', target] = REQUEST_LINE.exec(rawPacket.toString('latin1')) ?? [];
  if (target === undefined || bytesParsed >= method.length + target.length) return undefined;
  const packet = Buffer.from(rawPacket);
  packet.write(target.replace(/[\x80-\xff]/g, '_'), method.length, 'latin1');
  return { target, packet };
}
