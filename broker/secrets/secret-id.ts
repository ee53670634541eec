/** Whose secrets are meant: a subject's, or without one the tenant's shared ones. */
export interface SecretOwner {
  readonly tenant: string;
  readonly subject?: string | undefined;
}

export interface SecretId extends SecretOwner {
  readonly name: string;
}

/**
 * Gives the name of a row, a lock or an encryption context. The first release keys its tables by tenant and name, and
 * may share them with this one, so the subject joins the name. No name has a slash of its own.
 */
export function storedName({ name, subject }: Omit<SecretId, 'tenant'>): string {
  return subject === undefined ? name : `${name}/${subject}`;
}

export function parseStoredName(stored: string): Omit<SecretId, 'tenant'> {
  const [name = '', subject] = stored.split(/\/(.*)/s);
  return { name, subject };
}

export function rowKeyOf(id: SecretId): { tenant: string; name: string } {
  return { tenant: id.tenant, name: storedName(id) };
}
