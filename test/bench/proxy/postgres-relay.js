// The floor for a PostgreSQL proxy in Node: it passes bytes on. With `ca` it speaks TLS to the server, as the broker must.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { serialize } from 'pg-protocol';

const [{ port, serverPort, ca, servername }] = await once(process, 'message');

async function dial() {
  const socket = connect({ host: '127.0.0.1', port: serverPort, noDelay: true });
  if (!ca) return socket;
  socket.write(serialize.requestSsl());
  await once(socket, 'data');
  return connectTls({ socket, ca, servername });
}

function withoutBinding(offer) {
  const bytes = Buffer.from(offer.toString('latin1').replace('SCRAM-SHA-256-PLUS\0', ''), 'latin1');
  bytes.writeUInt32BE(bytes.length - 1, 1);
  return bytes;
}

const relay = createServer({ noDelay: true }, async (client) => {
  const server = await dial();
  client.on('error', () => server.destroy()).pipe(server.on('error', () => client.destroy()));
  // libpq gives up if it is offered channel binding without TLS, so that mechanism is taken out of the first reply.
  server.once('data', (offer) => {
    client.write(ca ? withoutBinding(offer) : offer);
    server.pipe(client);
  });
});
relay.listen(port, '127.0.0.1', () => process.send('ready'));
process.once('disconnect', () => process.exit());
