// nginx is both the origin and a peer.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

const SMALL_BYTES = 1024;
const BULK_BYTES = 32 << 20;

export const MODEL_HOST = 'api.anthropic.com';
const MESSAGE = {
  ...{ type: 'message', model: 'claude-a', content: [{ type: 'text', text: 'Done. '.repeat(150) }] },
  usage: { input_tokens: 500, output_tokens: 200 },
};

/** It answers 200 only to the real key, and its large file ends with that key. */
export async function startOrigin(stage) {
  const { folder, key, originPort, cores } = stage;
  const line = `${JSON.stringify({ id: 'ch_3Nf8Kq2eZvKYlo2C', amount: 1099, status: 'succeeded', paid: true })}\n`;
  const bulk = Buffer.alloc(BULK_BYTES, line);
  bulk.write(key, BULK_BYTES - key.length);
  writeFileSync(join(folder, 'bulk'), bulk);
  const server = `
    default_type application/json;
    keepalive_timeout 600 600;
    if ($http_authorization != "Bearer ${key}") { return 401; }
    location = /v1/small { return 200 '${bulk.toString('latin1', 0, SMALL_BYTES)}'; }
    location = /v1/messages { return 200 '${JSON.stringify(MESSAGE)}'; }
    location = /v1/bulk { alias ${folder}/bulk; }`;
  await startNginx(stage, { name: 'origin', core: cores.load, port: originPort, server });
}

export function nginx(stage, port) {
  const http = `upstream origin { server 127.0.0.1:${stage.originPort}; keepalive 64; keepalive_requests 100000000; }`;
  const server = `
    location / {
      proxy_pass https://origin;
      proxy_http_version 1.1;
      proxy_max_temp_file_size 0;
      proxy_set_header Connection "";
      proxy_set_header Authorization "Bearer ${stage.key}";
      proxy_ssl_protocols TLSv1.3;
      proxy_ssl_verify on;
      proxy_ssl_verify_depth 2;
      proxy_ssl_name localhost;
      proxy_ssl_trusted_certificate ${stage.files.ca};
    }`;
  return startNginx(stage, { name: 'nginx', core: stage.cores.proxy, port, http, server });
}

async function startNginx({ folder, files, programs, nginxPath }, { name, core, port, http = '', server }) {
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((use) => `${use}_temp_path ${folder};`);
  const config = join(folder, `${name}.conf`);
  writeFileSync(
    config,
    `daemon off;
    master_process off;
    ${process.getuid() === 0 ? 'user root;' : ''}
    pid ${folder}/${name}.pid;
    events { worker_connections 1024; }
    http {
      access_log off;
      keepalive_requests 100000000;
      ${temporary.join(' ')}
      ${http}
      server {
        listen 127.0.0.1:${port} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate ${files.cert};
        ssl_certificate_key ${files.key};
        ${server}
      }
    }`,
  );
  const program = programs.start(name, core, [nginxPath, '-e', 'stderr', '-p', folder, '-c', config]);
  await program.listening(port);
  return program;
}
