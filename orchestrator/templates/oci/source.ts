// Where an image comes from, in skopeo's spelling. Its other transports would reach a container engine or its store.
import { statSync } from 'node:fs';
import { isAbsolute } from 'node:path';
import { invalidInput, OutkeyError } from '../../../core/errors.ts';

const REGISTRY = /^docker:\/\/[a-z\d][\w.:/-]{0,510}(@sha256:[a-f\d]{64})?$/i;
const LOCAL = /^(oci|oci-archive|docker-archive):([^:]+)(:[\w.:/@+-]{1,512})?$/;

/** A jail sees a local image at this path. */
export const SOURCE_INSIDE = '/source';

export interface Source {
  /** skopeo is given this reference, inside its jail. */
  reference: string;
  /** This is the image's file or folder. An image in a registry has none. */
  path?: string;
}

/** Spells an image's name, as Docker takes it, for skopeo. This gives undefined for a malformed one. */
export function registryReference(name: string): string | undefined {
  // Docker ignores a tag beside a digest, and skopeo refuses it.
  const reference = `docker://${name.replace(/:[\w.-]{1,128}(?=@)/, '')}`;
  return REGISTRY.test(reference) ? reference : undefined;
}

/** Gives the host, with any port, that an image's name starts with. A short name has none. */
export function registryHostOf({ reference }: Source): string | undefined {
  return /^docker:\/\/([^/]*[.:][^/]*)\//.exec(reference)?.[1];
}

export function parseSource(text: string): Source {
  if (REGISTRY.test(text)) return { reference: text };
  const [, transport, path = '', selector = ''] = LOCAL.exec(text) ?? [];
  if (!isAbsolute(path)) {
    throw invalidInput(
      'The image is not named in a way that Outkey knows.',
      'Write docker://HOST/NAME:TAG, docker-archive:FILE, oci-archive:FILE or oci:FOLDER:TAG, with a full path and no password.',
    );
  }
  requirePath(path, transport === 'oci' ? 'folder' : 'file');
  return { reference: `${transport}:${SOURCE_INSIDE}${selector}`, path };
}

export function requirePath(path: string, kind: 'file' | 'folder'): void {
  try {
    if (kind === 'file' ? statSync(path).isFile() : statSync(path).isDirectory()) return;
  } catch {
    // Whatever the cause, the advice is the same.
  }
  throw new OutkeyError('not_found', `There is no ${kind} ${path}.`, 'Check the path.');
}
