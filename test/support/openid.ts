// A real OpenID provider, oidc-provider, with its own pages for signing in and consenting. Any name is an account.
import { once } from 'node:events';
import { createServer } from 'node:https';
import { exportJWK, generateKeyPair } from 'jose';
import Provider from 'oidc-provider';
import { Agent, fetch } from 'undici';
import { createLeaf, createRoot } from '../../broker/pki/certificates.ts';

/** A browser takes this name for loopback. */
const HOST = 'auth.localhost';
const DAY = 86_400;

export async function startOpenId(configuration = {}) {
  const root = await createRoot('Test provider');
  const server = createServer(await createLeaf(root, [HOST]));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  const issuer = `https://${HOST}:${port}`;
  const { privateKey } = await generateKeyPair('RS256', { extractable: true });
  const lifetimes = ['Grant', 'IdToken', 'Interaction', 'RefreshToken', 'Session'].map((name) => [name, DAY]);
  const provider = new Provider(issuer, {
    jwks: { keys: [await exportJWK(privateKey)] },
    cookies: { keys: ['made-up'] },
    claims: { openid: ['sub'], email: ['email'] },
    conformIdTokenClaims: false,
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, email: `${sub}@example.test` }) }),
    pkce: { required: () => true },
    ...configuration,
    ttl: { ...Object.fromEntries(lifetimes), AccessToken: 3600, DeviceCode: 600, ...configuration.ttl },
  });
  server.on('request', provider.callback());
  const dispatcher = new Agent({
    connect: { ca: root.cert, lookup: (_, __, done) => done(null, [{ address: '127.0.0.1', family: 4 }]) },
  });

  /** Signs in and agrees as a person would, without a browser. Gives the URL that the provider sends them back to. */
  async function agree(start: string, account: string): Promise<string> {
    const cookies = new Map();
    let [url, body] = [start, undefined];
    while (url.startsWith(issuer)) {
      const headers = { cookie: [...cookies.values()].join('; ') };
      const reply = await fetch(url, { dispatcher, method: body ? 'POST' : 'GET', body, headers, redirect: 'manual' });
      for (const cookie of reply.headers.getSetCookie()) cookies.set(cookie.split('=')[0], cookie.split(';')[0]);
      const page = await reply.text();
      const prompt = /name="prompt" value="(\w+)"/.exec(page)?.[1];
      if (!prompt && !reply.headers.has('location')) throw new Error(`The provider answered ${reply.status}: ${page}`);
      body = prompt && new URLSearchParams({ prompt, login: account, password: 'any' });
      if (!prompt) url = new URL(reply.headers.get('location'), issuer).href;
    }
    return url;
  }

  return {
    issuer,
    provider,
    agree,
    ca: root.cert,
    /** This is its entry for `upstream.hosts`. */
    hosts: { [HOST]: `127.0.0.1:${port}` },
    async close() {
      await dispatcher.close();
      server.close().closeAllConnections();
    },
  };
}

/** Fills in the provider's own pages in a browser. */
export async function signInAs(page, account: string) {
  await page.fill('[name=login]', account);
  await page.fill('[name=password]', 'any');
  await page.getByRole('button', { name: 'Sign-in' }).click();
  await page.getByRole('button', { name: 'Continue' }).click();
}
