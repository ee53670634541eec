import forge from 'node-forge';
import { invalidInput, messageOf } from '../../core/errors.ts';
import type { Secret } from '../../core/secret.ts';

const { asn1, pki } = forge;

/** A file without a MAC shows a wrong password only by failing to decrypt. */
const WRONG_PASSWORD = /password\?|Failed to decrypt/;

/** The certificates and keys of a PKCS#12 file, unencrypted. Undefined if the password is wrong. */
export function pkcs12ToPem(path: string, bytes: Buffer, password: Secret): string | undefined {
  try {
    return open(bytes, password.reveal())
      .safeContents.flatMap(({ safeBags }) => safeBags.map(pemOf))
      .join('');
  } catch (cause) {
    if (WRONG_PASSWORD.test(messageOf(cause))) return undefined;
    const message = `${path} is neither PEM nor a PKCS#12 file that can be read: ${messageOf(cause).replace(/\.$/, '')}.`;
    throw invalidInput(message, 'Convert it to PEM with `openssl pkcs12` or `openssl x509`.');
  }
}

function open(bytes: Buffer, password: string): forge.pkcs12.Pkcs12Pfx {
  const file = asn1.fromDer(bytes.toString('latin1'));
  try {
    return forge.pkcs12.pkcs12FromAsn1(file, password);
  } catch (error) {
    const utf8 = forge.util.encodeUtf8(password);
    if (utf8 === password || messageOf(error).includes('MAC')) throw error;
    // The MAC takes the password as UTF-16 and AES as UTF-8, but forge gives both the same string. The MAC has passed.
    return forge.pkcs12.pkcs12FromAsn1(sequence(partsOf(file).slice(0, 2)), utf8);
  }
}

/** forge parses what is RSA, and leaves the rest as ASN.1. */
function pemOf({ type, cert, key, asn1: unparsed }: forge.pkcs12.Bag): string {
  if (type === pki.oids.certBag) return encode('CERTIFICATE', cert ? asSigned(cert) : unparsed);
  return key ? pki.privateKeyToPem(key) : encode('PRIVATE KEY', unparsed);
}

/** forge writes the signature's algorithm in its own spelling, which must equal the one in the signed part. */
function asSigned(certificate: forge.pki.Certificate): forge.asn1.Asn1 {
  const algorithm = partsOf(certificate.tbsCertificate).find(({ type }) => type === asn1.Type.SEQUENCE);
  return sequence(partsOf(pki.certificateToAsn1(certificate)).map((part, at) => (at === 1 && algorithm) || part));
}

function partsOf({ value }: forge.asn1.Asn1): forge.asn1.Asn1[] {
  return Array.isArray(value) ? value : [];
}

function sequence(parts: forge.asn1.Asn1[]): forge.asn1.Asn1 {
  return asn1.create(asn1.Class.UNIVERSAL, asn1.Type.SEQUENCE, true, parts);
}

function encode(type: string, content: forge.asn1.Asn1): string {
  return forge.pem.encode({ type, body: asn1.toDer(content).getBytes() });
}
