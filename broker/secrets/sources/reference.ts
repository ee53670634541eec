import { invalidInput, type OutkeyError } from '../../../core/errors.ts';

const MAX_REFERENCE_LENGTH = 2048;
/** A mount is one segment, unless "//" ends it. */
const VAULT = /^vault:(?:([^#]+?)\/\/|([^#/]+)\/)([^#]+)#(.+)$/;
const AWS = /^aws:([\w/+=.@:!-]+)(?:#(.+))?$/;
const COMMAND = /^command:([\w.-]{1,64})(?:#(.+))?$/;

/** Where a secret's value is kept. */
export type SourceReference =
  | { readonly store: 'vault'; readonly apiPath: string; readonly field: string }
  | { readonly store: 'aws'; readonly id: string; readonly field: string | undefined }
  | { readonly store: 'command'; readonly name: string; readonly field: string | undefined };

export function parseReference(text: string): SourceReference {
  if (text.length > MAX_REFERENCE_LENGTH || /[\p{Cc}\p{Cs}]/u.test(text)) throw invalidReference();
  const [, id, jsonField] = AWS.exec(text) ?? [];
  if (id !== undefined) return { store: 'aws', id, field: jsonField };
  const [, name, printedField] = COMMAND.exec(text) ?? [];
  if (name !== undefined) return { store: 'command', name, field: printedField };
  const [, nestedMount, mount, path, field] = VAULT.exec(text) ?? [];
  const segments = `${nestedMount ?? mount}/data/${path}`.split('/');
  // Dot segments would lead to other parts of Vault's API.
  if (field === undefined || segments.some((segment) => /^\.{0,2}$/.test(segment))) throw invalidReference();
  return { store: 'vault', apiPath: segments.map(encodeURIComponent).join('/'), field };
}

/** The error does not quote the text, which may be the key itself. */
function invalidReference(): OutkeyError {
  const fix =
    'Write vault:MOUNT/PATH#FIELD, aws:NAME_OR_ARN[#JSON_FIELD], or command:NAME[#JSON_FIELD] for one of sources.commands in config.yaml.';
  return invalidInput('That is not a valid source for a secret.', fix);
}
