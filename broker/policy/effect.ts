// Whether a request changes anything at its origin. `--writes` lists the writes, and `--hold-writes` holds them.

export const EFFECTS = ['read', 'write'] as const;
export type Effect = (typeof EFFECTS)[number];

export interface EffectFacts {
  readonly method?: string | null | undefined;
  /** Each is a protocol and an operation, such as "git push refs/heads/main". */
  readonly operations?: readonly string[] | undefined;
  readonly websocket?: boolean | undefined;
  /** What the policy's rules say, which outweighs the rest. */
  readonly effect?: Effect | undefined;
}

const SAFE_METHODS = ['GET', 'HEAD', 'OPTIONS', 'TRACE'];
/** Operations that change nothing, though they are posted. A tool's call may change anything. */
const READS = [
  /^git (fetch|push)$/,
  /^graphql (query|subscription) /,
  /^mcp (initialize|ping|session|response|server\/discover|logging\/setLevel|completion\/complete)$/,
  /^mcp (notifications\/.*|(tools|prompts|resources|resources\/templates)\/list|prompts\/get|resources\/read)$/,
  /^(aws|s3) (Get|List|Describe|Head|BatchGet|Query$|Scan$)/,
];

export function isRead(operation: string): boolean {
  return READS.some((pattern) => pattern.test(operation));
}

export function isWrite({ method, operations, websocket, effect }: EffectFacts): boolean {
  if (effect) return effect === 'write';
  if (websocket) return true;
  if (operations?.some((operation) => !isRead(operation))) return true;
  return Boolean(method) && !SAFE_METHODS.includes(method ?? '') && !(method === 'POST' && operations);
}
