// The other proxies. Each ends TLS on a loopback port, sets the key, and verifies the origin's certificate.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { condaProgram, freePorts } from '../../support/conda.ts';
import { nginx } from './nginx.ts';

const mitmdump = condaProgram('mitmproxy', 'mitmdump');

/** `missing` says what a peer lacks. */
export const PEERS = {
  'https.request': { start: forwarder('https') },
  undici: { start: forwarder('undici') },
  nginx: { start: nginx },
  mitmproxy: { start: mitmproxy, missing: !mitmdump.canRun && 'install mitmproxy or micromamba' },
  'iron-proxy': { start: ironProxy, missing: !process.env.IRON_PROXY && 'set IRON_PROXY to its binary' },
};

function forwarder(client) {
  return async ({ programs, cores, files, key, originPort }, port) => {
    const command = [process.execPath, join(import.meta.dirname, 'forwarder.js')];
    const program = programs.start(client, cores.proxy, command, { ipc: true });
    await program.ask({ client, port, originPort, files, key });
    return program;
  };
}

async function mitmproxy({ programs, cores, folder, files, key, originPort }, port) {
  const addon = join(folder, 'inject.py');
  writeFileSync(addon, `def requestheaders(flow):\n    flow.request.headers["authorization"] = "Bearer ${key}"\n`);
  const settings = [`confdir=${folder}`, `ssl_verify_upstream_trusted_ca=${files.ca}`, 'stream_large_bodies=1m'];
  const program = programs.start('mitmproxy', cores.proxy, [
    mitmdump.install(),
    '--quiet',
    `--mode=reverse:https://localhost:${originPort}@127.0.0.1:${port}`,
    `--certs=${files.identity}`,
    `--scripts=${addon}`,
    ...settings.map((setting) => `--set=${setting}`),
  ]);
  await program.listening(port);
  return program;
}

/** It logs each request to a file. With no token and no exporter in its environment, it calls nobody else. */
async function ironProxy({ programs, cores, folder, files, key }, port) {
  const [plain, metrics] = (await freePorts(2)).map((free) => `127.0.0.1:${free}`);
  const rules = [{ host: 'localhost', methods: ['GET'], paths: ['/v1/*'] }];
  const inject = { header: 'Authorization', formatter: 'Bearer {{ .Value }}' };
  const config = join(folder, 'iron-proxy.yaml');
  writeFileSync(
    config,
    stringify(
      {
        dns: { enabled: false },
        metrics: { listen: metrics },
        // Its default list refuses loopback, where the origin is.
        proxy: { http_listen: plain, https_listen: `127.0.0.1:${port}`, upstream_deny_cidrs: ['169.254.0.0/16'] },
        tls: { ca_cert: files.ca, ca_key: files.caKey },
        transforms: [
          { name: 'allowlist', config: { rules } },
          { name: 'secrets', config: { secrets: [{ source: { type: 'env', var: 'KEY' }, inject, rules }] } },
        ],
      },
      { aliasDuplicateObjects: false },
    ),
  );
  const env = { KEY: key, SSL_CERT_FILE: files.ca };
  const program = programs.start('iron-proxy', cores.proxy, [process.env.IRON_PROXY, '-config', config], { env });
  await program.listening(port);
  return program;
}
