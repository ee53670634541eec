// Fixed bounds on what a guest or an origin sends. Those that an operator can tune are in core/config.ts.
import { scaledTimeout } from '../../core/time-scale.ts';
import { MIB } from '../../core/units.ts';

export const MAX_HEAD_BYTES = 64 * 1024;
export const MAX_HEADERS = 256;
export const MAX_PATH_BYTES = 8192;
/** Requests that a connection may send ahead of their replies. */
export const MAX_PIPELINED = 128;
/** Requests at once on an HTTP/2 connection. */
export const MAX_STREAMS = 256;
/** What an HTTP/2 stream may send ahead. */
export const STREAM_WINDOW_BYTES = 256 * 1024;
/** Bodies that are read whole: one that could hold a key, one that is judged or signed, and all of a sandbox's at once. */
export const MAX_KEYED_BODY_BYTES = MIB;
export const MAX_INSPECTED_BYTES = 16 * MIB;
export const MAX_INSPECTED_BYTES_AT_ONCE = 64 * MIB;
/** The start of a push, which lists its refs. The pack behind it is streamed. */
export const MAX_GIT_COMMAND_BYTES = 256 * 1024;
/** A WebSocket message that must be scrubbed is held whole. */
export const MAX_MESSAGE_BYTES = 16 * MIB;
/** A compressed reply waits until this much has been searched, so that it can still be decoded if it holds a secret. */
export const MAX_UNDECIDED_BYTES = 2 * MIB;
/** A reply that must be decoded may grow by this ratio, or to this size if that is more. */
export const MAX_COMPRESSION_RATIO = 200;
export const FREE_DECODED_BYTES = 16 * MIB;

/** The time allowed from accepting a connection to its first byte, and again to the end of its handshake. */
export const HANDSHAKE_TIMEOUT_MS = scaledTimeout(30_000);
/** The time allowed from a handshake or a reply to the end of the next request's head. */
export const HEAD_TIMEOUT_MS = 120_000;
/** The longest silence within a request or reply. A model can think for ten minutes. */
export const SILENCE_TIMEOUT_MS = 900_000;
/** How long a closing connection may take to read its last reply. */
export const LINGER_MS = 2000;
/** How long a connection to an origin is kept unused. */
export const MAX_IDLE_MS = 60_000;
/** How long the broker remembers what an origin, or the proxy before it, declined to speak. */
export const RECHECK_MS = 300_000;
