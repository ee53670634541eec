import type { Document } from '../body.ts';
import type { Protocol, Request } from '../model.ts';

export const MAX_QUOTED_CHARACTERS = 200;

/** One thing that a request does. A request may do several. */
export interface Operation {
  readonly protocol: Protocol;
  /** Such as "push refs/heads/main", "mutation addStar" or "tools/call search". */
  readonly text: string;
  readonly arguments?: unknown;
  /** How many calls the operation counts for against a limit. Without any, the request counts once. */
  readonly calls?: number;
  /** The fields that the reply will have under another name. */
  readonly aliased?: ReadonlySet<string>;
}

/** How much of a body must be in hand before a decision. */
export type BodyRequirement = 'nothing' | 'git commands' | 'body';

/** Finds a request's operations in a protocol that runs over HTTP. */
export interface Reader {
  needs(request: Request): BodyRequirement;
  /** Throws `Unreadable`. */
  read(request: Request, document: () => Document): Omit<Operation, 'protocol'>[];
}

export function describeOperation({ protocol, text }: Operation): string {
  return `${protocol} ${text.slice(0, MAX_QUOTED_CHARACTERS)}`;
}
