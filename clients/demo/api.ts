import { once } from 'node:events';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { createLeaf, createRoot } from '../../broker/pki/certificates.ts';

export interface DemoApi {
  address: string;
  /** Its root certificate, as PEM. */
  ca: string;
  /** One line for each request that arrived. */
  received: string[];
  close(): void;
}

const REPLIES: Readonly<Record<string, object>> = {
  '/v1/chat': { posted: true },
  '/v1/mail': { subject: 'Salaries for next year' },
};

/** Stands in for a third party: an HTTPS API on loopback that wants `key`, and is careless enough to echo it. */
export async function startDemoApi(host: string, key: string): Promise<DemoApi> {
  const root = await createRoot('Outkey demo API');
  const received: string[] = [];
  const server = createServer(await createLeaf(root, [host]), ({ method, url, headers }, response) => {
    received.push(`${method} ${url}  Authorization: ${headers.authorization}`);
    const known = headers.authorization === `Bearer ${key}`;
    response.writeHead(known ? 200 : 401, { 'content-type': 'application/json' });
    response.end(
      `${JSON.stringify(known ? (REPLIES[url ?? ''] ?? { account: 'acme', key }) : { error: 'wrong key' })}\n`,
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address() as AddressInfo;
  return { address: `127.0.0.1:${port}`, ca: root.cert, received, close: () => server.close().closeAllConnections() };
}
