// An installation that serves E2B's SDKs, and a registry on loopback whose image has the host's shell and tools.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { findProgram } from '../../core/program.ts';
import { E2bWorld } from '../support/e2b.ts';
import { installImageTools, makeImage, registryOf } from '../support/oci.ts';
import { startOrigin } from '../support/origin.ts';
import { POLICY } from '../support/world.ts';

export const REGISTRY = 'registry.example.test';
const LOGIN = 'bot:made-up';
const PROGRAMS = 'bash sh cat chmod chown env find gzip head id install ls mkdir rm sed sleep tar tr'.split(' ');

function shellImage() {
  const paths = PROGRAMS.map((name) => findProgram(name));
  const libraries = new Set(execFileSync('ldd', paths, { encoding: 'utf8' }).match(/\/\S+(?= \(0x)/g));
  const file = (name: string, path: string) => ({ name, mode: 0o755, content: readFileSync(path) });
  const entries = [
    { name: 'bin', type: 'symlink', linkname: 'usr/bin' },
    ...PROGRAMS.map((name, index) => file(`usr/bin/${name}`, paths[index])),
    ...[...libraries].map((path) => file(path.slice(1), path)),
  ];
  return makeImage([entries], { env: ['PATH=/usr/bin', 'ORIGIN=the image'] });
}

export class RegistryWorld extends E2bWorld {
  needsLogin = false;
  /** These are the first lines of what a client with `noWayOut` tried to send beyond loopback. */
  strayCalls: string[] = [];
  #proxy = createServer((socket) =>
    socket
      .on('error', () => {})
      .once('data', (bytes) => (this.strayCalls.push(String(bytes).split('\r')[0]), socket.destroy())),
  );

  async open() {
    await installImageTools();
    const serve = registryOf(await shellImage(), LOGIN);
    const loggedIn = { authorization: `Basic ${btoa(LOGIN)}` };
    const handler = (request, response) => {
      if (this.needsLogin) return serve(request, response);
      return request.url === '/v2/' ? response.end() : serve({ ...request, headers: loggedIn }, response);
    };
    this.registry = await startOrigin({ hosts: [REGISTRY, '127.0.0.1'], handler });
    await once(this.#proxy.listen(0, '127.0.0.1'), 'listening');
    const proxy = `http://127.0.0.1:${this.#proxy.address().port}`;
    this.noWayOut = { HTTP_PROXY: proxy, HTTPS_PROXY: proxy, NO_PROXY: '127.0.0.1' };
    await super.open();
    const policy = this.home.write('agent.yaml', `${POLICY}  - allow: GET https://${REGISTRY}/**\n`);
    await this.cli(['policy', 'apply', policy]);
    return this;
  }

  configure(config) {
    this.home.write('registry.pem', this.registry.ca);
    const upstream = { ca: ['registry.pem'], hosts: { [REGISTRY]: this.registry.address } };
    super.configure({ ...config, sandbox: { memoryMiB: 256 }, upstream });
  }

  async close() {
    this.#proxy.close();
    await this.registry.close();
    await super.close();
  }
}
