// Reads what a client sends before it is logged in. None of these bytes is passed on: the broker writes its own.
import type { Duplex } from 'node:stream';
import { CLOSED, Refusal } from '../../net/refusal.ts';
import { isPostgresName, NAME_DEMAND } from '../../policy/postgres.ts';
import { cStrings, int32, LENGTH_BYTES, message, PROTOCOL_3_0, readBytes } from './wire.ts';

/** The server has the same limit. */
const MAX_PACKET_BYTES = 10_000;
const MIN_PACKET_BYTES = 8;
const REQUESTS = new Map<number, Packet['kind']>([
  [80_877_102, 'cancel'],
  [80_877_103, 'tls'],
  [80_877_104, 'gss'],
]);
const EXTENSION_PREFIX = '_pq_.';
/** The server takes these as something other than a setting. */
const RESERVED = ['user', 'database', 'options', 'replication'];
const SETTING_NAME = /^(?!_pq_\.)[a-z_][\w.$]{0,127}$/i;
const FALSE = /^(false|off|no|0)$/i;

export interface Packet {
  readonly kind: 'startup' | 'cancel' | 'tls' | 'gss';
  /** A start-up message's protocol version, or else the request's code. */
  readonly code: number;
  readonly body: Buffer;
}

export interface Startup {
  readonly database: string;
  /** The session's settings, such as application_name. Their text holds one byte a character. */
  readonly settings: readonly (readonly [name: string, value: string])[];
  /** The NegotiateProtocolVersion that a client must get first if it asked for more than 3.0. Otherwise it is empty. */
  readonly negotiation: Buffer;
}

export function looksLikePostgres(bytes: Buffer): boolean {
  if (bytes.length < MIN_PACKET_BYTES) return false;
  return isPacketLength(bytes.readUInt32BE(0)) && kindOf(bytes.readUInt32BE(LENGTH_BYTES)) !== undefined;
}

export async function readPacket(socket: Duplex): Promise<Packet> {
  const length = (await readBytes(socket, LENGTH_BYTES, CLOSED)).readUInt32BE();
  if (!isPacketLength(length)) throw malformed(`it must have ${MIN_PACKET_BYTES} to ${MAX_PACKET_BYTES} bytes`);
  const bytes = await readBytes(socket, length - LENGTH_BYTES, CLOSED);
  const [code, body] = [bytes.readUInt32BE(), bytes.subarray(LENGTH_BYTES)];
  const kind = kindOf(code);
  if (!kind) throw new Refusal('unsupported_request', "Only version 3 of PostgreSQL's protocol is served.");
  if ((kind === 'tls' || kind === 'gss') && body.length > 0) throw malformed('a request for encryption has no body');
  return { kind, code, body };
}

export function parseStartup({ code, body }: Packet): Startup {
  const pairs = pairsOf(body);
  const given = new Map(pairs);
  const extensions = [...given.keys()].filter((name) => name.startsWith(EXTENSION_PREFIX));
  if (!FALSE.test(given.get('replication') ?? 'false')) throw noReplication();
  // As at the server, the user's name stands in for a missing database.
  const database = Buffer.from(given.get('database') || given.get('user') || '', 'latin1').toString();
  if (!isPostgresName(database)) throw malformed(`it must name a database, in ${NAME_DEMAND}`);
  const plain = pairs.filter(([name]) => !RESERVED.includes(name) && !name.startsWith(EXTENSION_PREFIX));
  // The server applies `options` first, so of two values it is the plain one that holds.
  const all = [...settingsIn(given.get('options') ?? ''), ...plain];
  for (const [name] of all) checkSettingName(name);
  const settings = [...new Map(all.map((pair) => [pair[0].toLowerCase(), pair])).values()];
  const asksForMore = code !== PROTOCOL_3_0 || extensions.length > 0;
  const negotiation = message('v', int32(PROTOCOL_3_0), int32(extensions.length), cStrings(extensions));
  return { database, settings, negotiation: asksForMore ? negotiation : Buffer.alloc(0) };
}

/** pg-protocol's own would set client_encoding, whatever the client chose. */
export function startupMessage(role: string, { database, settings }: Startup): Buffer {
  const names = Buffer.from(`user\0${role}\0database\0${database}\0`);
  return message('', int32(PROTOCOL_3_0), names, cStrings([...settings.flat(), '']));
}

function pairsOf(body: Buffer): [string, string][] {
  const texts = body.toString('latin1').split('\0');
  const pairs: [string, string][] = [];
  let at = 0;
  for (; texts[at]; at += 2) pairs.push([texts[at] ?? '', texts[at + 1] ?? '']);
  if (at !== texts.length - 2 || texts.at(-1) !== '') throw malformed('its names and values must pair up');
  if (new Set(pairs.map(([name]) => name.toLowerCase())).size < pairs.length)
    throw malformed('it must give each parameter once');
  return pairs;
}

/**
 * `options` is a command line, by which some hosted services also choose the server behind their name. So it is never
 * sent, and the settings in it become parameters of their own.
 */
function settingsIn(options: string): [string, string][] {
  const words = (options.match(/(?:\\.|[^\t-\r \\])+/gs) ?? []).map((word) => word.replace(/\\(.)/gs, '$1'));
  const settings: [string, string][] = [];
  for (let at = 0; at < words.length; at++) {
    const word = words[at] === '-c' ? `-c${words[++at] ?? ''}` : (words[at] ?? '');
    const [, name, value = ''] = /^-[c-]([^=]+)=(.*)$/s.exec(word) ?? [];
    if (name === undefined)
      throw new Refusal('unsupported_request', '"options" can hold only settings. Write each as -c NAME=VALUE.');
    settings.push([name.replaceAll('-', '_'), value]);
  }
  return settings;
}

function checkSettingName(name: string): void {
  if (name.toLowerCase() === 'replication') throw noReplication();
  if (RESERVED.includes(name.toLowerCase())) throw malformed(`"${name.toLowerCase()}" cannot be given as a setting`);
  if (!SETTING_NAME.test(name)) throw malformed("a setting's name has up to 128 letters, digits, dots and underscores");
}

function isPacketLength(length: number): boolean {
  return length >= MIN_PACKET_BYTES && length <= MAX_PACKET_BYTES;
}

function kindOf(code: number): Packet['kind'] | undefined {
  return code >>> 16 === PROTOCOL_3_0 >>> 16 ? 'startup' : REQUESTS.get(code);
}

function noReplication(): Refusal {
  return new Refusal('unsupported_request', 'A replication connection can copy every database, so none is served.');
}

export function malformed(demand: string): Refusal {
  return new Refusal('malformed_request', `The client's start-up is not valid: ${demand}.`);
}
