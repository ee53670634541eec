// The console is built from this file too, so it needs nothing of Node's.

/** The `URL` class would also resolve and escape the path, which must stay as it was written. */
export function withoutQuery(url: string): string {
  return url.replace(/\?.*/s, '');
}
