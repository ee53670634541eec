// Git shows the proxy's token only after a 407.
import { spawn } from 'node:child_process';
import { expect, onTestFinished, test } from 'vitest';
import { finish } from '../support/home.ts';
import { API, startStage } from '../support/stage.ts';

test("git's first try at a standalone broker is on record but no denial, and a wrong token is one", async () => {
  const { broker, home, origin, close } = await startStage();
  onTestFinished(close);
  origin.handler = (_, response) => response.writeHead(404).end();
  const git = (url, proxy) => {
    const env = {
      PATH: process.env.PATH,
      GIT_SSL_CAINFO: broker.caFile,
      GIT_CONFIG_GLOBAL: '/dev/null',
      GIT_TERMINAL_PROMPT: '0',
    };
    return finish(spawn('git', ['-c', `http.proxy=${proxy}`, 'ls-remote', url], { env }));
  };
  const errors = async (...flags) => (await home.auditEntries('--verdict', 'deny', ...flags)).map(({ error }) => error);
  const proxy = new URL(broker.proxyUrl);
  await git(`${API}/repo.git`, proxy);
  await git('http://api.example.test/repo.git', proxy);
  expect(origin.requests).toHaveLength(1);
  expect(await errors()).toEqual(['no_matching_rule']);
  expect(await errors('--all')).toEqual(['proxy_token_required', 'proxy_token_required', 'no_matching_rule']);

  proxy.password = 'wrong';
  await git(`${API}/repo.git`, proxy);
  expect(await errors()).toEqual(['no_matching_rule', 'proxy_token_required']);
});
