import type { Document } from '../body.ts';
import type { Operation } from '../contents.ts';
import type { Request } from '../model.ts';
import { aws } from './aws.ts';
import { git } from './git.ts';
import { graphql } from './graphql.ts';
import { mcp } from './mcp.ts';
import { s3 } from './s3.ts';

/** How much of a body must be in hand before a decision. */
export type Reading = 'nothing' | 'git commands' | 'body';

/** Tells what a request does in a protocol that HTTP only carries. */
export interface Reader {
  needs(request: Request): Reading;
  /** Throws `Unreadable`. */
  read(request: Request, document: () => Document): Omit<Operation, 'protocol'>[];
}

export type Protocol = 'git' | 'graphql' | 'mcp' | 'aws' | 's3';

export const PROTOCOLS: Readonly<Record<Protocol, Reader>> = { git, graphql, mcp, aws, s3 };
