// One preset, its service's mock and `outkey broker`, for a client that runs on the host.
import { spawn } from 'node:child_process';
import { expect, onTestFinished } from 'vitest';
import { destinationsOf } from '../../../broker/policy/credentials.ts';
import { parsePolicy } from '../../../broker/policy/parse.ts';
import { setSecret, startBroker } from '../../support/broker.ts';
import { createTestHome, finish } from '../../support/home.ts';
import { startOrigin } from '../../support/origin.ts';

/** What every refusal's text starts with, in whichever format its client reads. */
const REFUSAL = /Outkey: \S|No rule of the policy/;

/** Every host that the preset allows leads to `handler` or `server`, and a client has no other way out than the broker. */
export async function stageFor({ use, rules: own, secrets = {}, handler, server }) {
  const policy = { name: 'day', use, rules: own };
  const { rules, credentials } = parsePolicy(JSON.stringify(policy), 'day.json');
  const allowed = rules.filter(({ verdict }) => verdict !== 'deny').map(({ pattern }) => pattern.host);
  const hosts = [...new Set([...allowed, ...credentials.flatMap(destinationsOf)])];
  const origin = server ?? (await startOrigin({ hosts, handler }));
  const mapped = Object.fromEntries(hosts.map((host) => [host, origin.address]));
  const home = createTestHome({ upstream: { hosts: mapped, ca: 'origin.pem' } });
  onTestFinished(() => origin.close().finally(home.remove));
  home.write('origin.pem', origin.ca);
  for (const [name, value] of Object.entries(secrets)) await setSecret(home, name, value);
  const broker = await startBroker(home, home.write('policy.yaml', policy));
  onTestFinished(() => broker.stop());

  const { proxyUrl, caFile } = broker;
  const trust = ['SSL_CERT_FILE', 'NODE_EXTRA_CA_CERTS', 'CARGO_HTTP_CAINFO', 'AWS_CA_BUNDLE', 'PIP_CERT'];
  const env = {
    PATH: process.env.PATH,
    HOME: home.root,
    HTTPS_PROXY: proxyUrl,
    https_proxy: proxyUrl,
    HTTP_PROXY: proxyUrl,
    ...Object.fromEntries(trust.map((name) => [name, caFile])),
    ...broker.env,
  };
  async function run(script, more) {
    const before = (await home.auditEntries()).length;
    const options = { cwd: home.root, env: { ...env, ...more } };
    const result = await finish(spawn('timeout', ['90', 'sh', '-ec', script], options));
    const entries = (await home.auditEntries()).slice(before);
    return { ...result, refusals: entries.filter(({ error }) => error && error !== 'connection_closed') };
  }
  return {
    home,
    broker,
    origin,
    /** Runs a script that must succeed with nothing refused, and gives what it printed. */
    async day(script, more) {
      const { code, stdout, stderr, refusals } = await run(script, more);
      expect(refusals.map(({ reason }) => reason)).toEqual([]);
      if (code !== 0) throw new Error(stdout + stderr);
      return stdout.trimEnd();
    },
    /** Runs a script that must fail with the broker's reason, and send no request more than `tries` times. */
    async refused(script, more, tries = 1) {
      const { code, stdout, stderr, refusals } = await run(script, more);
      expect(stdout + stderr).toMatch(REFUSAL);
      const requests = refusals.map(({ method, host, path }) => `${method} ${host}${path}`);
      expect([code === 0, requests.length]).toEqual([false, tries * new Set(requests).size]);
    },
  };
}
