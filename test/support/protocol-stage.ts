// `outkey broker` in front of servers that a test brings itself, all with one certificate.
import { once } from 'node:events';
import { connect } from 'node:http2';
import { createLeaf, createRoot } from '../../broker/pki/certificates.ts';
import { setSecret, startBroker } from './broker.ts';
import { createTestHome } from './home.ts';
import { KEY } from './stage.ts';

export async function issueFor(...hosts) {
  const root = await createRoot('Test origin');
  const { cert, key } = await createLeaf(root, hosts);
  return { ca: root.cert, tls: { cert, key } };
}

export async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `127.0.0.1:${server.address().port}`;
}

/** The secret "key" is set. `settings` are those under `broker` in config.yaml. */
export async function startProtocolStage(ca, hosts, policy, settings = undefined) {
  const home = createTestHome({ upstream: { hosts, ca: 'origin.pem' }, broker: settings });
  home.write('origin.pem', ca);
  await setSecret(home, 'key', KEY);
  const broker = await startBroker(home, home.write('policy.yaml', { version: 1, name: 'stage', ...policy }));
  return {
    home,
    broker,
    async http2(host) {
      const socket = await broker.secure(host, { ALPNProtocols: ['h2'] });
      return connect(`https://${host}`, { createConnection: () => socket }).on('error', () => {});
    },
    entriesFor: async (path) => (await home.auditEntries()).filter((entry) => entry.path === path),
    async close() {
      await broker.stop();
      home.remove();
    },
  };
}
