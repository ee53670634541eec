// `npm start`: an end-to-end demonstration in a temporary data directory. It needs no account and no internet.
import { randomBytes } from 'node:crypto';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { printLine, reportFailure } from '../cli/output.ts';
import { exitCodeOf, nextSignal } from '../cli/exit.ts';
import { startDemoApi } from './api.ts';
import { heading, Terminal } from './terminal.ts';

const HOST = 'api.example.test';
const POLICY = `version: 1
name: demo-agent
credentials:
  api:
    secret: api-key
    env: API_KEY
    inject: bearer
rules:
  - allow: GET https://${HOST}/v1/**
    credential: api
  - allow: GET https://${HOST}/v1/mail
    taint: private
  - allow: POST https://${HOST}/v1/chat
    credential: api
  - deny: POST https://${HOST}/**
    whenTainted: private`;

const key = `sk_live_${randomBytes(12).toString('hex')}`;
// /tmp is often mounted nodev, where Firecracker's jail cannot work.
const home = await mkdtemp('/var/tmp/outkey-demo-');
const api = await startDemoApi(HOST, key);
const interrupted = new AbortController();
const terminal = new Terminal(home, interrupted.signal);
void nextSignal().then((signal) => interrupted.abort(signal));

async function showMainJob(): Promise<string> {
  heading('Store a key, and say where it may go.');
  await terminal.show(['secret', 'set', 'api-key'], key);
  for (const line of ['$ cat agent.yaml', ...POLICY.split('\n')]) printLine(line);

  heading('Start a sandbox. It holds only a placeholder.');
  const id = await terminal.show(['create', '--policy', 'agent.yaml']);
  await terminal.show(['exec', id, '--', 'printenv', 'API_KEY']);

  heading('Call the API with plain curl. It echoes the key, and the guest reads the placeholder.');
  await terminal.show(['exec', id, '--', 'curl', '-sS', `https://${HOST}/v1/me`]);

  heading('A call that the policy does not allow is refused.');
  await terminal.show(['exec', id, '--', 'curl', '-sS', '-X', 'DELETE', `https://${HOST}/v1/me`]);

  heading('The API received one request, with the real key.');
  for (const line of api.received) printLine(line);

  heading('Both calls are in the audit log.');
  await terminal.show(['audit', 'query']);
  return id;
}

async function showTaint(id: string): Promise<void> {
  heading('The agent may post to the chat, until it has read private mail.');
  const post = ['exec', id, '--', 'curl', '-sS', '-d', 'hello', `https://${HOST}/v1/chat`];
  await terminal.show(post);
  await terminal.show(['exec', id, '--', 'curl', '-sS', `https://${HOST}/v1/mail`]);
  await terminal.show(post);
}

async function showLifecycle(id: string): Promise<void> {
  heading('Start a process that keeps a number in its memory only, and tells it when asked.');
  const keeper = 'mkfifo ask; n=$RANDOM; while :; do echo "process $$ holds $n" >ask; sleep 0.5; done';
  await terminal.show(['exec', id, '--detach', '--', 'bash', '-c', keeper]);
  await terminal.run(['exec', id, '--', 'sh', '-c', 'until [ -p ask ]; do sleep 0.1; done']);
  await terminal.show(['exec', id, '--', 'head', '-1', 'ask']);

  heading('Pause the sandbox, stop the daemon, and resume. The process is still there.');
  await terminal.show(['pause', id]);
  await terminal.show(['down']);
  await terminal.show(['resume', id]);
  await terminal.show(['exec', id, '--', 'head', '-1', 'ask']);

  heading(
    'Branch it while it runs. Each branch has the process and the taint, and its own disk, randomness and audit identity.',
  );
  const branches = (await terminal.show(['branch', id, '-n', '2'])).split('\n');
  for (const branch of branches) {
    await terminal.show(['exec', branch, '--', 'sh', '-c', 'head -1 ask; openssl rand -hex 8']);
  }
  await terminal.show(['ls', '--tree']);
}

async function cleanUp(): Promise<void> {
  const listing = await terminal.run(['ls', '--json']);
  const ids = listing.split('\n').flatMap((line) => (line ? (JSON.parse(line) as { id: string }).id : []));
  if (ids.length > 0) await terminal.run(['rm', ...ids]);
  await terminal.run(['down']);
}

try {
  await writeFile(join(home, 'agent.yaml'), POLICY);
  await writeFile(join(home, 'api-ca.pem'), api.ca);
  await writeFile(join(home, 'config.yaml'), `upstream: { hosts: { ${HOST}: "${api.address}" }, ca: [api-ca.pem] }`);
  const id = await showMainJob();
  await showTaint(id);
  await showLifecycle(id);
} catch (error) {
  if (!interrupted.signal.aborted) reportFailure(error);
  process.exitCode = interrupted.signal.aborted ? exitCodeOf(interrupted.signal.reason as NodeJS.Signals) : 1;
} finally {
  await cleanUp().catch(reportFailure);
  api.close();
  await rm(home, { recursive: true, force: true });
}
