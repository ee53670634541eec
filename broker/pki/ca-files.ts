// Reads a CA from PEM or PKCS#12 files. No message here quotes a file's contents.
import { createPrivateKey, type KeyObject, X509Certificate } from 'node:crypto';
import { invalidInput, type OutkeyError } from '../../core/errors.ts';
import { hasBrokenPemBlock, pemBlocksOf } from '../../core/pem.ts';
import { Secret } from '../../core/secret.ts';
import { readSmallFile } from '../../core/yaml-file.ts';
import type { CaMaterial } from './company-ca.ts';
import { pkcs12ToPem } from './pkcs12.ts';

const MAX_CERTIFICATES = 200;
const NO_PASSWORD = new Secret('');

/** Is called only for a file that needs a password. */
export type AskPassword = (path: string) => Promise<Secret>;

/** The key is read from `keyPath` if that is given, and otherwise from `path`. */
export async function readCaFiles(path: string, keyPath: string | undefined, ask: AskPassword): Promise<CaMaterial> {
  const text = await readAsPem(path, ask);
  const certificates = certificatesOf(path, text);
  const key = await keyOf(keyPath ?? path, keyPath === undefined ? text : await readAsPem(keyPath, ask), ask);
  return { certificates, key };
}

async function readAsPem(path: string, ask: AskPassword): Promise<string> {
  const bytes = readSmallFile(path, 'invalid_input');
  const text = bytes.toString();
  if (!text.includes('-----BEGIN ')) return unlock(path, ask, (password) => pkcs12ToPem(path, bytes, password));
  if (hasBrokenPemBlock(text)) throw damaged(path, 'PEM block');
  return text;
}

function certificatesOf(path: string, text: string): X509Certificate[] {
  const blocks = pemBlocksOf(text).filter(({ label }) => label === 'CERTIFICATE');
  if (blocks.length === 0 || blocks.length > MAX_CERTIFICATES) {
    const message = `${path} holds ${blocks.length === 0 ? 'no certificate' : `more than ${MAX_CERTIFICATES} certificates`}.`;
    throw invalidInput(message, "Give the CA's certificate and those of its issuers.");
  }
  try {
    return blocks.map(({ pem }) => new X509Certificate(pem));
  } catch {
    throw damaged(path, 'certificate');
  }
}

function keyOf(path: string, text: string, ask: AskPassword): Promise<KeyObject> {
  const [block, another] = pemBlocksOf(text).filter(({ label }) => label.endsWith('PRIVATE KEY'));
  if (!block || another) {
    const message = `${path} holds ${block ? 'more than one' : 'no'} private key.`;
    throw invalidInput(message, "Name a file with the CA's key alone: --key FILE");
  }
  return unlock(path, ask, (password) => {
    try {
      return createPrivateKey({ key: block.pem, passphrase: password.reveal() });
    } catch {
      if (/^-----BEGIN ENCRYPTED|^Proc-Type/m.test(block.pem)) return undefined;
      throw damaged(path, 'key');
    }
  });
}

/** `open` gives undefined for a wrong password. */
async function unlock<Opened>(
  path: string,
  ask: AskPassword,
  open: (password: Secret) => Opened | undefined,
): Promise<Opened> {
  const opened = open(NO_PASSWORD) ?? open(await ask(path));
  if (opened !== undefined) return opened;
  const fix = 'Type it when asked, or pipe it to standard input.';
  throw invalidInput(`The password for ${path} is wrong or missing.`, fix);
}

function damaged(path: string, what: string): OutkeyError {
  return invalidInput(`${path} holds a damaged ${what}.`, 'Copy or export the file again.');
}
