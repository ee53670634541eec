// How unmodified clients come to trust the broker.
const CERTIFICATE = '/usr/local/share/ca-certificates/outkey.crt';
const BUNDLE = '/etc/ssl/certs/ca-certificates.crt';

/** Takes the CA on stdin. It does what `update-ca-certificates` would, without rehashing every other root. */
export const INSTALL_CA = `
cat >${CERTIFICATE}
cat ${CERTIFICATE} >>${BUNDLE}
ln -s ${CERTIFICATE} /etc/ssl/certs/outkey.pem
name=/etc/ssl/certs/$(openssl x509 -hash -noout -in ${CERTIFICATE}) n=0
while [ -e "$name.$n" ]; do n=$((n + 1)); done
ln -s outkey.pem "$name.$n"`;

const BUNDLE_VARIABLES = [
  ...['SSL_CERT_FILE', 'CURL_CA_BUNDLE', 'GIT_SSL_CAINFO', 'REQUESTS_CA_BUNDLE', 'HTTPLIB2_CA_CERTS', 'PIP_CERT'],
  ...['AWS_CA_BUNDLE', 'CARGO_HTTP_CAINFO', 'DENO_CERT', 'GRPC_DEFAULT_SSL_ROOTS_FILE_PATH'],
];

/** For clients that bring their own roots. */
export const TRUST_ENVIRONMENT: Readonly<Record<string, string>> = {
  ...Object.fromEntries(BUNDLE_VARIABLES.map((name) => [name, BUNDLE])),
  NODE_EXTRA_CA_CERTS: CERTIFICATE,
};
