// Stands in for the jailer and for Firecracker's API, and writes down what it is asked. It runs no guest.
import { appendFileSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename, join } from 'node:path';
import { text } from 'node:stream/consumers';

const [log, ...argv] = process.argv.slice(2);
const flag = (name) => argv[argv.indexOf(name) + 1];
const binary = basename(flag('--exec-file'));

process.chdir(join(flag('--chroot-base-dir'), binary, flag('--id'), 'root'));
for (const folder of ['dev/net', 'run']) mkdirSync(folder, { recursive: true });
writeFileSync(`${binary}.pid`, String(process.pid));

createServer(async (request, response) => {
  const body = await text(request);
  const paths = [...body.matchAll(/path\w*":"([^"]+)"/g)].map(([, path]) => path);
  const missing = paths.find((path) => !existsSync(path));
  appendFileSync(
    log,
    `${JSON.stringify({ method: request.method, path: request.url, body: body ? JSON.parse(body) : undefined })}\n`,
  );
  if (missing || existsSync(`${log}.refuse`))
    response.writeHead(400).end(JSON.stringify({ fault_message: missing ?? 'Told to refuse' }));
  else response.writeHead(204).end();
}).listen(`.${flag('--api-sock')}`);
