// How E2B's callers name a build: `NAME`, `NAME:TAG` or `NAME:BUILD_ID`.

export const DEFAULT_TAG = 'default';
export const MAX_TAGS = 32;

export interface Reference {
  /** This is a template's name or its id. */
  name: string;
  /** This is a tag or a build's id. */
  tag?: string | undefined;
}

export function parseReference(reference: string): Reference {
  const colon = reference.indexOf(':');
  return colon < 0 ? { name: reference } : { name: reference.slice(0, colon), tag: reference.slice(colon + 1) };
}
