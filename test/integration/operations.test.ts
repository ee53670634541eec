// Real git and a real MCP client under rules on operations.
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { fetch, ProxyAgent } from 'undici';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { z } from 'zod';
import { gitThrough, startGitServer } from '../support/git.ts';
import { issueFor, listen, startProtocolStage } from '../support/protocol-stage.ts';
import { KEY } from '../support/stage.ts';

const REPO = 'https://git.example.test/acme/app';
const MCP = 'https://mcp.example.test';
let stage, forge, server;

async function serveMcp(request, response) {
  const mcp = new McpServer({ name: 'test', version: '1' });
  for (const name of ['search', 'send', 'drop']) {
    mcp.registerTool(name, { inputSchema: { to: z.string() } }, ({ to }) => ({
      content: [{ type: 'text', text: `${name} ${to}` }],
    }));
  }
  const transport = new StreamableHTTPServerTransport({ enableJsonResponse: request.url === '/json' });
  await mcp.connect(transport);
  await transport.handleRequest(request, response);
}

beforeAll(async () => {
  forge = await startGitServer({
    repositories: ['acme/app.git', 'acme/docs.git'],
    authorization: `Basic ${btoa(`bot:${KEY}`)}`,
  });
  const { ca, tls } = await issueFor('mcp.example.test');
  server = createServer(tls, serveMcp);
  stage = await startProtocolStage(
    ca + forge.ca,
    { 'git.example.test': forge.address, 'mcp.example.test': await listen(server) },
    {
      credentials: { git: { secret: 'key', inject: { basic: { user: 'bot' } } } },
      rules: [
        { allow: REPO, git: ['fetch', 'push agent/*'], credential: 'git' },
        { allow: 'https://git.example.test/acme/docs', git: 'fetch', credential: 'git' },
        { allow: `${MCP}/*`, mcp: 'search' },
        { allow: `${MCP}/*`, mcp: 'send', arguments: { to: 'ann' } },
        { allow: `POST ${MCP}/api/fields`, body: { a: 1 } },
      ],
    },
  );
});
afterAll(async () => {
  await stage.close();
  await forge.close();
  server.close().closeAllConnections();
});

async function cloneAndCommit(name, bytes) {
  const git = (...args) => gitThrough(stage.broker, join(stage.home.root, name), ...args);
  const clone = await gitThrough(
    stage.broker,
    stage.home.root,
    'clone',
    '-q',
    `https://git.example.test/acme/${name}.git`,
  );
  if (clone.code !== 0) throw new Error(clone.stderr);
  writeFileSync(join(stage.home.root, name, 'file'), randomBytes(bytes));
  await git('add', 'file');
  await git('commit', '-qm', 'Add a file');
  return git;
}

test('P1: under a read-only rule, clone and fetch pass, and a push prints the reason', async () => {
  const git = await cloneAndCommit('docs', 10);
  expect((await git('fetch')).code).toBe(0);
  expect((await git('push')).stderr).toMatch(/remote: Outkey: No rule of the policy "stage" allows .*\n.*403/);
});

test('H2: the ref rule applies to a 5 MiB push, and git says which ref was refused', async () => {
  const git = await cloneAndCommit('app', 5 * 2 ** 20);
  // Over HTTP/2, Debian 12's git hangs now and then at the end of a large push. See docs/clients.md.
  await git('config', 'http.version', 'HTTP/1.1');
  const refused = await git('push', 'origin', 'HEAD:agent/fix', 'HEAD:main');
  expect(refused.stderr).toMatch(
    /\[remote rejected\] HEAD -> main \(Outkey: No rule .* allows git push refs\/heads\/main/,
  );
  expect(forge.git('acme/app.git', 'branch')).toBe('* main');
  expect((await git('push', 'origin', 'HEAD:agent/fix')).code).toBe(0);
  expect(forge.git('acme/app.git', 'rev-parse', 'agent/fix')).toBe((await git('rev-parse', 'HEAD')).stdout.trim());
  const pushes = await stage.entriesFor('/acme/app.git/git-receive-pack');
  expect(pushes.map(({ verdict, operations }) => `${verdict} ${operations}`)).toEqual([
    'allow git push',
    expect.stringMatching(/^deny .*git push refs\/heads\/main/),
    'allow git push',
    'allow git push refs/heads/agent/fix',
  ]);
});

test.for(['json', 'stream'])(
  'an MCP client (%s) sees only the tools that it may call, and is told why not',
  async (path, { onTestFinished }) => {
    const dispatcher = new ProxyAgent({
      uri: stage.broker.proxyUrl,
      requestTls: { ca: readFileSync(stage.broker.caFile) },
    });
    const client = new Client({ name: 'test', version: '1' });
    onTestFinished(() => client.close().then(() => dispatcher.destroy()));
    const through = (url, init) => fetch(url, { ...init, headers: [...new Headers(init.headers)], dispatcher });
    await client.connect(new StreamableHTTPClientTransport(new URL(`${MCP}/${path}`), { fetch: through }));
    const call = (name, to) => client.callTool({ name, arguments: { to } });

    expect((await client.listTools()).tools.map(({ name }) => name)).toEqual(['search', 'send']);
    expect((await call('send', 'ann')).content[0].text).toBe('send ann');
    await expect(call('send', 'eve')).rejects.toMatchObject({
      code: -32_003,
      message: expect.stringContaining('"to" in the arguments'),
    });
    await expect(call('drop', 'ann')).rejects.toThrow('allows mcp tools/call drop');
  },
);

test('P6: a body too large for its rule, duplicate keys and a method override are refused with the reason', async () => {
  const large = `@${stage.home.write('large.json', `{"a":1,"b":"${'x'.repeat(17 * 2 ** 20)}"}`)}`;
  const reasonFor = async (...args) => JSON.parse((await stage.broker.curl(...args)).body).reason;
  const url = `${MCP}/api/fields`;
  expect(await reasonFor('--json', large, url)).toContain('at most 16777216 bytes');
  expect(await reasonFor('--json', large, '-H', 'Transfer-Encoding: chunked', url)).toContain('at most 16777216 bytes');
  expect(await reasonFor('--json', '{"a":1,"a":2}', url)).toContain('duplicate JSON keys');
  expect(await reasonFor('--json', '{"a":1}', '-H', 'X-HTTP-Method-Override: DELETE', url)).toContain(
    'could change what the request does',
  );
  expect(await reasonFor('--json', '{"a":1}', `${url}?%5Fmethod=DELETE`)).toContain('could change the method');
});

test('an agent can read its policy and its denials', async () => {
  const { requestId } = JSON.parse((await stage.broker.curl('https://elsewhere.test/a?b=c')).body);
  const { denials } = JSON.parse((await stage.broker.curl('https://outkey.internal/denials')).body);
  expect(denials.at(-1)).toMatchObject({ requestId, host: 'elsewhere.test', path: '/a', error: 'no_matching_rule' });
  const { body } = await stage.broker.curl('https://outkey.internal/policy');
  expect(body).toContain('push agent/*');
  expect(body).not.toContain(KEY);
});
