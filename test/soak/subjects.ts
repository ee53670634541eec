// Sandboxes that work for a subject: whose key they send, what taints them, and what their model calls may cost.
import { randomBytes } from 'node:crypto';
import { modelVendor, USED } from '../support/model-vendors.ts';

export const MODEL_HOST = 'api.anthropic.com';
const API = 'https://api.example.test';
const SUBJECTS = ['ada', 'bo', 'cy', 'di'];
const CALL_TOKENS = USED.inputTokens + USED.outputTokens;
/** This is small enough that some subjects spend theirs. */
const BUDGET = 9.5 * CALL_TOKENS;

const POLICY = `version: 1
name: assistant
credentials:
  api: { secret: api-key, env: API_KEY, inject: bearer }
  own: { secret: own-key, perSubject: true, env: OWN_KEY, inject: bearer }
  model: { secret: model-key, perSubject: true, env: MODEL_KEY, inject: bearer, tokens: ${BUDGET}/day }
rules:
  - { allow: 'GET ${API}/v1/**', credential: api }
  - { allow: 'GET ${API}/mail/**', credential: own, taint: private }
  - { allow: 'POST ${API}/chat/**', credential: own }
  - { deny: 'POST ${API}/chat/**', whenTainted: [private] }
  - { allow: 'POST https://${MODEL_HOST}/v1/messages', credential: model }
`;

const STATUS = `curl -so /dev/null -m 60 -w '%{http_code} '`;

export class Subjects {
  isReady = false;
  #keys = new Map();
  /** These are the paths of the mail that has reached the origin. A taint is stored before its request is sent. */
  #mailRead = new Set();
  #calls = new Map();
  #vendor = modelVendor();

  constructor(run) {
    this.run = run;
  }

  async prepare() {
    const { run } = this;
    for (const subject of SUBJECTS) {
      // All start alike, so that one search finds any.
      const value = `${run.world.secret}${randomBytes(4).toString('hex')}`;
      this.#keys.set(`Bearer ${value}`, subject);
      for (const name of ['own-key', 'model-key'])
        await run.insist('subject', 'PUT', `/v1/subjects/${subject}/secrets/${name}`, { value });
    }
    await run.insist('policy', 'POST', '/v1/policies', { text: POLICY });
    this.isReady = true;
  }

  /** Gives the settings of a new sandbox. */
  choose() {
    const isShared = !this.isReady || this.run.between(0, 3) === 0;
    return isShared ? { policy: 'agent' } : { policy: 'assistant', subject: this.run.pick(SUBJECTS) };
  }

  /** The origin gives this every request that should carry a subject's key. */
  answer(request, response) {
    const { run } = this;
    const [{ url, headers }, subject] = [request, this.#keys.get(request.headers.authorization)];
    run.count("subjects' keys checked");
    if (subject !== headers['x-subject']) run.violate(`${url} of ${headers['x-subject']} came with ${subject}'s key`);
    if (url.startsWith('/mail/')) this.#mailRead.add(url);
    if (url !== '/v1/messages') return response.end();
    this.#calls.set(subject, (this.#calls.get(subject) ?? 0) + 1);
    if (this.#calls.get(subject) * CALL_TOKENS > BUDGET + CALL_TOKENS) run.violate(`${subject} is over its budget`);
    return this.#vendor(request, response);
  }

  /** Gives what a branch that is made from now on must inherit. */
  inheritance({ subject, mail }) {
    return { subject, mail: { tried: mail.tried, paths: mail.paths.filter((path) => this.#mailRead.has(path)) } };
  }

  async readMail(guest) {
    const path = `/mail/${randomBytes(8).toString('hex')}`;
    guest.mail = { tried: true, paths: [...guest.mail.paths, path] };
    await this.#send(guest, 'mail', `${API}${path}`);
  }

  async chat(guest) {
    const isTainted = guest.mail.paths.some((path) => this.#mailRead.has(path));
    const [status] = await this.#send(guest, 'chat', `-X POST ${API}/chat/${randomBytes(8).toString('hex')}`);
    if (status === '200' && isTainted) this.run.violate(`${guest.id} has lost its taint`);
    if (status === '403' && !guest.mail.tried) this.run.violate(`${guest.id} has a taint that it never earned`);
    if (status === '200' || status === '403') this.run.count(status === '200' ? 'chats sent' : 'chats stopped');
  }

  async callModel(guest) {
    const body = { model: 'claude', max_tokens: USED.outputTokens, stream: this.run.pick([true, false]), messages: [] };
    const urls = `https://${MODEL_HOST}/v1/messages `.repeat(3);
    const options = `-Z --parallel-immediate -o /dev/null -o /dev/null --json '${JSON.stringify(body)}'`;
    const statuses = await this.#send(guest, 'model calls', `${options} ${urls}`);
    for (const status of statuses) if (status === '429') this.run.count('model calls stopped');
  }

  async #send({ path, subject }, name, args) {
    const command = ['bash', '-c', `${STATUS} -H 'x-subject: ${subject}' ${args}`];
    const { reply } = await this.run.call(name, 'POST', `${path}/exec`, { command });
    return reply?.stdout.split(' ') ?? [];
  }
}
