// The floor for a proxy in Node: it sets the key and passes bytes on, with no policy, log or scrubbing.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Agent, createServer, request as send } from 'node:https';
import { createSecureContext } from 'node:tls';
import { Pool } from 'undici';

const [{ client, port, originPort, files, key }] = await once(process, 'message');
const tls = { secureContext: createSecureContext({ ca: readFileSync(files.ca) }), servername: 'localhost' };
const endToEnd = ({ connection: _connection, 'keep-alive': _keepAlive, ...headers }) => headers;
const headersOf = (request) => ({ ...endToEnd(request.headers), authorization: `Bearer ${key}` });

const CLIENTS = {
  https() {
    const origin = { host: '127.0.0.1', port: originPort, agent: new Agent({ keepAlive: true, ...tls }) };
    return (request, response) => {
      const options = { ...origin, method: request.method, path: request.url, headers: headersOf(request) };
      const outgoing = send(options, (reply) =>
        reply.pipe(response.writeHead(reply.statusCode, endToEnd(reply.headers))),
      );
      request.pipe(outgoing.on('error', () => response.destroy()));
    };
  },
  undici() {
    const pool = new Pool(`https://127.0.0.1:${originPort}`, { connect: tls });
    return (request, response) =>
      pool.dispatch(
        { method: request.method, path: request.url, headers: headersOf(request) },
        {
          onRequestStart() {},
          onResponseStart(flow, status, headers) {
            response.writeHead(status, endToEnd(headers)).on('drain', () => flow.resume());
          },
          onResponseData: (flow, chunk) => response.write(chunk) || flow.pause(),
          onResponseEnd: () => response.end(),
          onResponseError: () => response.destroy(),
        },
      );
  },
};

const server = createServer({ cert: readFileSync(files.cert), key: readFileSync(files.key) }, CLIENTS[client]());
server.listen(port, '127.0.0.1', () => process.send('ready'));
process.once('disconnect', () => process.exit());
