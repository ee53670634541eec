// A company's CAs, made by openssl.
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';

const NEW_KEY = {
  rsa: ['rsa:2048'],
  rsa1024: ['rsa:1024'],
  p256: ['ec', '-pkeyopt', 'ec_paramgen_curve:P-256'],
  p384: ['ec', '-pkeyopt', 'ec_paramgen_curve:P-384'],
  ed25519: ['ed25519'],
};

export const openssl = (...args) => execFileSync('openssl', args, { stdio: 'pipe' });

/** Self-signed unless it has a `parent`. Its names are not UTF8String, and its key identifier is no hash of its key. */
export function makeCa(
  home,
  { parent, type = 'p256', constraints = 'CA:TRUE', days = 30, more = '', flags = [] } = {},
) {
  const name = randomBytes(4).toString('hex');
  const config = home.write(
    `${name}.cnf`,
    `[req]\ndistinguished_name = dn\nstring_mask = default\n[dn]\n[ca]
basicConstraints = critical,${constraints}
keyUsage = critical,keyCertSign,cRLSign
subjectKeyIdentifier = ${randomBytes(8).toString('hex')}
${parent ? 'authorityKeyIdentifier = keyid' : ''}\n${more}`,
  );
  const [key, request, cert] = ['key', 'csr', 'crt'].map((ending) => config.replace(/cnf$/, ending));
  const subject = ['-subj', `/C=DE/O=Acme, Inc./CN=Acme ${name}`, '-config', config];
  openssl('req', '-new', '-newkey', ...NEW_KEY[type], '-nodes', '-keyout', key, '-out', request, ...subject);
  const signer = parent ? ['-CA', parent.cert, '-CAkey', parent.key] : ['-signkey', key];
  const extensions = ['-extfile', config, '-extensions', 'ca', '-days', String(days)];
  openssl('x509', '-req', '-in', request, '-out', cert, ...signer, ...extensions, ...flags);
  const pem = readFileSync(cert, 'utf8');
  // The root comes first, which is the wrong way round for a chain.
  const chain = home.write(`${name}.chain`, (parent ? readFileSync(parent.chain, 'utf8') : '') + pem);
  return { key, cert, pem, chain, args: [chain, '--key', key] };
}

export function toPkcs12(ca, password, ...flags) {
  const path = `${ca.cert}.p12`;
  openssl(
    'pkcs12',
    '-export',
    '-in',
    ca.chain,
    '-inkey',
    ca.key,
    '-out',
    path,
    '-passout',
    `pass:${password}`,
    ...flags,
  );
  return path;
}
