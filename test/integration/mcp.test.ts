// `outkey mcp` with the maker's own clients, from before and after the protocol dropped its handshake.
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { Client as OlderClient } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport as OlderTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { expect, onTestFinished, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { CLI } from '../support/home.ts';
import { useService } from '../support/service.ts';

const service = useService();
const SELF = { name: 'test', version: '1' };

test.for([
  ['2025-11-25', () => new OlderClient(SELF), OlderTransport],
  ['2026-07-28', () => new Client(SELF, { versionNegotiation: { mode: { pin: '2026-07-28' } } }), StdioClientTransport],
])('a client of MCP %s gets the tools, and leaves no sandbox', async ([, create, Transport]) => {
  const client = create();
  onTestFinished(() => client.close());
  await client.connect(new Transport({ command: process.execPath, args: [CLI, 'mcp'], env: service.home.env }));
  const call = (name, input) => client.callTool({ name, arguments: input });

  expect(client.getInstructions()).toContain('microVM');
  expect((await client.listTools()).tools).toContainEqual(
    expect.objectContaining({
      name: 'read_file',
      annotations: { readOnlyHint: true },
      inputSchema: expect.objectContaining({ required: ['path'], additionalProperties: false }),
    }),
  );
  await call('write_file', { path: '/home/user/note', content: 'written' });
  expect(await call('read_file', { path: '/home/user/note' })).toMatchObject({ content: [{ text: 'written' }] });
  expect(await call('branch', { policy: 'other' })).toMatchObject({
    isError: true,
    content: [{ text: expect.stringContaining('Unrecognized key') }],
  });
  expect(await service.list()).toHaveLength(1);
  await client.close();
  await eventually(async () => expect(await service.list()).toEqual([]));
});

test("a live session's sandbox outlasts the default lifetime", async () => {
  const hurry = 'const { setInterval: real } = globalThis; globalThis.setInterval = (act, ms) => real(act, ms / 36e3)';
  const args = [`--import=data:text/javascript,${hurry}`, CLI, 'mcp'];
  const client = new OlderClient(SELF);
  onTestFinished(() => client.close());
  await client.connect(new OlderTransport({ command: process.execPath, args, env: service.home.env }));
  await client.callTool({ name: 'list_sandboxes', arguments: {} });
  const end = async () => Date.parse((await service.list())[0].expiresAt);

  const first = await end();
  await eventually(async () => expect(await end()).toBeGreaterThan(first));
});
