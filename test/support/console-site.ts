// A console under TLS and a public name, whose people sign in at a real OpenID provider.
import { Agent, fetch } from 'undici';
import { createLeaf, createRoot } from '../../broker/pki/certificates.ts';
import { freePorts } from './conda.ts';
import { startOpenId } from './openid.ts';
import { startOrigin } from './origin.ts';

/** A browser takes this name for loopback. */
const HOST = 'console.localhost';
export const CLIENT_SECRET = 'made-up-client-secret-0123456789';

const GROUPS = [
  { group: 'admin', role: 'admin' },
  { group: 'operator', role: 'operator', policies: ['agent'] },
  { group: 'approver', role: 'approver' },
  { group: 'auditor', role: 'auditor' },
  ...['data', 'doomed', 'dat'].map((tenant) => ({ group: tenant, role: 'admin', tenant })),
];

/** An account such as `ada.auditor.data` is in the groups after its name. Only `lee` gets refresh tokens. `claims` overrides what an account has. */
export async function startSite() {
  const [port] = await freePorts(1);
  const url = `https://${HOST}:${port}`;
  const claims = {};
  const openId = await startOpenId({
    clients: [
      {
        client_id: 'console',
        client_secret: CLIENT_SECRET,
        redirect_uris: [`${url}/callback`],
        grant_types: ['authorization_code', 'refresh_token'],
      },
    ],
    issueRefreshToken: (_, __, { accountId }) => accountId.startsWith('lee'),
    rotateRefreshToken: true,
    claims: { openid: ['sub'], email: ['email', 'email_verified'], groups: ['groups'] },
    findAccount(_, sub) {
      const [name, ...groups] = sub.split('.');
      const usual = { sub, email: `${name}@example.test`, email_verified: true, groups };
      return { accountId: sub, claims: (use) => ({ ...usual, ...claims[sub]?.(use) }) };
    },
  });
  const origin = await startOrigin();
  const root = await createRoot('Test console');
  const lookup = (_, __, done) => done(null, [{ address: '127.0.0.1', family: 4 }]);
  const dispatcher = new Agent({ connect: { ca: root.cert, lookup } });

  /** Writes a new certificate into the home, and gives it. */
  async function certify(home) {
    const leaf = await createLeaf(root, [HOST]);
    home.write('console.pem', leaf.cert);
    home.write('console.key', leaf.key);
    return leaf;
  }

  /** Writes the files that the console needs, and gives its part of config.yaml. */
  async function install(home) {
    await certify(home);
    home.write('provider.pem', openId.ca);
    home.write('origin.pem', origin.ca);
    const client = { issuer: openId.issuer, clientId: 'console', secret: 'console-client' };
    const oidc = { ...client, scopes: ['email', 'groups'], groups: GROUPS };
    return {
      vmm: 'qemu',
      upstream: { hosts: { ...openId.hosts, 'api.example.test': origin.address }, ca: ['provider.pem', 'origin.pem'] },
      console: { listen: `127.0.0.1:${port}`, url, cert: 'console.pem', key: 'console.key', oidc },
    };
  }

  function open(line: string, token = '', { json = undefined, bytes = undefined, headers = {} } = {}) {
    const [method, path] = line.split(' ');
    const type = json ? 'application/json' : bytes && 'application/octet-stream';
    const all = { authorization: `Bearer ${token}`, ...(type && { 'content-type': type }), ...headers };
    return fetch(url + path, { dispatcher, method, headers: all, body: json ? JSON.stringify(json) : bytes });
  }

  async function call(...request: Parameters<typeof open>) {
    const reply = await open(...request);
    const text = await reply.text();
    return { ...(text.startsWith('{') && JSON.parse(text)), status: reply.status };
  }

  /** Goes as far as the provider's answer. `change` replaces parameters of the URL that leads there. */
  async function begin(account: string, change = {}) {
    const started = await call('POST /sign-in');
    if (!started.url) throw new Error(started.message);
    const start = new URL(started.url);
    for (const [name, value] of Object.entries(change)) start.searchParams.set(name, value);
    return { ticket: started.ticket, answer: new URL(await openId.agree(start.href, account)).searchParams };
  }

  const finish = ({ ticket, answer }) => call(`POST /session?${answer}`, ticket);
  const signIn = async (account: string) => finish(await begin(account));
  const close = () => Promise.all([dispatcher.destroy(), openId.close(), origin.close()]);
  return { url, port, openId, claims, certify, install, open, call, begin, finish, signIn, close };
}
