// A compiled policy as bytes, for another process. Each part is serialised once, however many sandboxes follow it.
import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { promisify } from 'node:util';
import { Deserializer, Serializer } from 'node:v8';
import { deflateRawSync, inflateRaw, inflateRawSync } from 'node:zlib';
import { LRUCache } from 'lru-cache';
import type { Policy, PolicyLayer, Rule } from './model.ts';

/** How long reading a part may hold the thread at a time. */
const SLICE_MS = 5;
/** A message above this size waits for a turn of the event loop of its own. */
const LIGHT_BYTES = 32 * 1024;
const LIGHT_GRANTS = 8;

const NO_OVERRIDES = { layers: [], grants: [], revoked: undefined, taints: undefined, holdsWrites: undefined };

type Part = Policy | PolicyLayer;

/** A policy without its text, tests and overrides, or else a layer. */
export interface PackedPart {
  readonly id: string;
  readonly bytes: Buffer;
  /** The part's size before compression. */
  readonly rawBytes: number;
}

export interface PackedPolicy extends Pick<Policy, 'grants' | 'revoked' | 'taints' | 'holdsWrites'> {
  readonly own: PackedPart;
  /** One layer's rules can serve under several names. */
  readonly layers: readonly (PackedPart & Pick<PolicyLayer, 'name'>)[];
}

/** The key is the list of rules, which all copies of a policy share, whatever their overrides. */
const packed = new WeakMap<readonly Rule[], PackedPart>();
const unpacked = new LRUCache<string, Part>({ max: 64, ttl: 60_000, ttlAutopurge: true, updateAgeOnGet: true });
let lastTurn: Promise<unknown> = Promise.resolve();

/** A change of one large policy is sent for each of its sandboxes, so those messages take turns with other work. */
export async function packPolicy(policy: Policy): Promise<PackedPolicy> {
  const { grants = [], revoked, taints, holdsWrites } = policy;
  const own = packPart(policy);
  const layers = policy.layers.map((layer) => ({ ...packPart(layer), name: layer.name }));
  const size = layers.reduce((sum, { bytes }) => sum + bytes.length, own.bytes.length);
  if (size > LIGHT_BYTES || grants.length > LIGHT_GRANTS) await (lastTurn = lastTurn.then(() => nextTurn()));
  return { own, layers, grants, revoked, taints, holdsWrites };
}

/** The sandboxes of one policy share its rules, and so the index of them. */
export function unpackPolicy({ own, layers, ...overrides }: PackedPolicy): Policy {
  const named = layers.map(({ name, ...part }) => ({ ...(unpackPart(part) as PolicyLayer), name }));
  return { ...(unpackPart(own) as Policy), layers: named, ...overrides };
}

export function packPart(part: Part): PackedPart {
  const known = packed.get(part.rules);
  if (known) return known;
  const head = 'kind' in part ? part : { ...part, text: '', tests: [], ...NO_OVERRIDES };
  // The values of one stream share their objects, so a rule's credential is still the policy's own.
  const stream = new Serializer();
  stream.writeHeader();
  stream.writeValue({ ...head, rules: [] });
  stream.writeUint32(part.rules.length);
  for (const rule of part.rules) stream.writeValue(rule);
  const raw = stream.releaseBuffer();
  const result = { id: randomUUID(), bytes: deflateRawSync(raw, { level: 1 }), rawBytes: raw.length };
  packed.set(part.rules, result);
  return result;
}

/** Reads a part in slices, between which the thread does other work. */
export async function unpackInSlices(part: PackedPart): Promise<Part> {
  const { value, readNext } = open(await promisify(inflateRaw)(part.bytes), part);
  for (let since = performance.now(); readNext();) {
    if (performance.now() - since < SLICE_MS) continue;
    await nextTurn();
    since = performance.now();
  }
  return value;
}

function unpackPart(part: PackedPart): Part {
  const known = unpacked.get(part.id);
  if (known) return known;
  const { value, readNext } = open(inflateRawSync(part.bytes), part);
  while (readNext());
  unpacked.set(part.id, value);
  return value;
}

/** `readNext` adds one rule to `value`, and is false when none is left. */
function open(raw: Buffer, part: PackedPart): { value: Part; readNext: () => boolean } {
  const stream = new Deserializer(raw);
  stream.readHeader();
  const rules: Rule[] = [];
  const value = { ...(stream.readValue() as Part), rules };
  const count = stream.readUint32();
  packed.set(rules, part);
  return { value, readNext: () => rules.length < count && rules.push(stream.readValue() as Rule) > 0 };
}
