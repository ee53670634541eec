// The SDKs keep their own endpoints, whose names lead to the test's server.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startOrigin } from '../support/origin.ts';
import { startGuest } from './guest.ts';
import { nodeModules, PROGRAMS, pythonPackages } from './prepare.ts';
import { KEYS, SERVICES } from './services.ts';

// OpenAI's later ones need a newer Node than the guest's.
const NODE = ['openai@6', '@anthropic-ai/sdk@1', '@slack/web-api@8', '@notionhq/client@5'];
const PYTHON = ['openai', 'anthropic', 'slack-sdk', 'notion-client'];
let guest;

beforeAll(async () => {
  const hosts = Object.keys(SERVICES);
  const handler = (request, response) => SERVICES[request.headers.host](request, response);
  const origin = await startOrigin({ hosts, handler });
  const credentials = {
    openai: { secret: 'openai', env: 'OPENAI_API_KEY', inject: 'bearer' },
    anthropic: { secret: 'anthropic', env: 'ANTHROPIC_API_KEY', inject: { header: 'x-api-key' } },
    slack: { secret: 'slack', env: 'SLACK_BOT_TOKEN', inject: ['bearer', { form: 'token' }] },
    notion: { secret: 'notion', env: 'NOTION_TOKEN', inject: 'bearer' },
  };
  const rules = hosts.map((host) => ({ allow: `https://${host}/**`, credential: host.split('.').at(-2) }));
  guest = await startGuest(Object.fromEntries(hosts.map((host) => [host, origin])), { credentials, rules }, KEYS);
  await guest.copyIn(PROGRAMS, '/home/user/programs');
  await guest.copyIn(await nodeModules(NODE), '/home/user/node_modules');
  await guest.copyIn(await pythonPackages(PYTHON), '/home/user/python');
});
afterAll(() => guest?.close());

describe.for([
  ['Node', 'node programs/sdks.mjs'],
  ['Python', 'PYTHONPATH=python python3 programs/sdks.py'],
])('in %s', ([, program]) => {
  test.for([
    ['openai', '/v1/chat/completions', 'Hello\nHel\nlo'],
    ['anthropic', '/v1/messages', 'Hello\nHel\nlo'],
    ['slack', '/api/chat.postMessage', 'Hello'],
    ['notion', '/v1/search', 'Hello'],
  ])('the SDK of %s', async ([vendor, path, output]) => {
    expect(await guest.sh(`${program} ${vendor}`)).toBe(output);
    await guest.expectAudited({ path, secret: vendor, status: 200 });
  });
});
