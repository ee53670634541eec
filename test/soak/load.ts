// The callers: some that drive sandboxes, and one that changes the secret and the policy.
import { randomBytes } from 'node:crypto';
import { POLICY } from '../support/world.ts';
import { Guest } from './guest.ts';

const GUESTS_EACH = 3;

export class Load {
  guests = new Map();
  removed = new Set();
  /** How many sandboxes may exist whose creators never heard of them. */
  unheard = 0;
  /** Deaths of VMMs that no sandbox was known to have. */
  strayDeaths = 0;

  constructor(run, subjects) {
    this.run = run;
    this.subjects = subjects;
    this.secrets = [run.world.secret];
  }

  /** It alone works on its sandboxes, one call at a time, so what they must hold is known. */
  drive() {
    const { run, subjects } = this;
    const own = [];
    const adding = async (count, make, start, parent) => {
      const { strayDeaths } = this;
      const { reply, isUnheard } = await make();
      if (isUnheard) this.unheard += count;
      for (const { id } of reply ? (reply.sandboxes ?? [reply]) : []) {
        const guest = new Guest(run, id, start);
        if (strayDeaths !== this.strayDeaths || parent?.mayHaveBooted) guest.noteDeath();
        this.guests.set(id, guest);
        own.push(guest);
      }
    };
    const create = () => {
      const settings = subjects.choose();
      return adding(1, () => run.call('create', 'POST', '/v1/sandboxes', settings), { subject: settings.subject });
    };
    const remove = async (guest) => {
      own.splice(own.indexOf(guest), 1);
      this.guests.delete(guest.id);
      this.removed.add(guest.id);
      for (let outcome = {}; !outcome.reply && outcome.error?.code !== 'not_found';)
        outcome = await run.call('delete', 'DELETE', guest.path);
    };
    const steps = [
      ...Array(5).fill((guest) => guest.write()),
      ...Array(4).fill((guest) => guest.callOut()),
      ...Array(2).fill((guest) => guest.save('pause')),
      (guest) => run.call('resume', 'POST', `${guest.path}/resume`),
      (guest) => guest.checkpoint(),
      (guest) => guest.rollBack(),
      (guest) => {
        const start = { ...subjects.inheritance(guest), values: guest.values };
        return adding(2, () => guest.save('branch', { count: 2 }), start, guest);
      },
      (guest) => guest.subject && subjects.readMail(guest),
      ...Array(3).fill((guest) => guest.subject && subjects.chat(guest)),
      ...Array(2).fill((guest) => guest.subject && subjects.callModel(guest)),
      create,
    ];
    return run.repeat(async () => {
      const guest = run.pick(own);
      if (own.length > GUESTS_EACH) await guest.write().then(() => remove(guest));
      else await (guest ? run.pick(steps)(guest) : create());
    });
  }

  administer() {
    const { run } = this;
    return run.repeat(async () => {
      // All start alike, so that one search finds any.
      const value = `${run.world.secret}${randomBytes(4).toString('hex')}`;
      this.secrets.push(value);
      this.version = (await run.call('secret', 'PUT', '/v1/secrets/api-key', { value })).reply?.version ?? this.version;
      const text = `${POLICY}  - deny: https://api.example.test/${this.secrets.length}\n`;
      const { reply } = await run.call('policy', 'POST', '/v1/policies', { text });
      this.policies = [...(reply ? [] : (this.policies ?? [POLICY])), text];
      await run.rest(20, 60);
      await this.checkSettings();
    });
  }

  async checkSettings() {
    const { run } = this;
    const { secrets } = (await run.call('settings', 'GET', '/v1/secrets')).reply ?? {};
    const shared = secrets?.find(({ name }) => name === 'api-key');
    if (secrets && !(shared?.version >= (this.version ?? 1))) run.violate(`the secret is not at ${this.version}`);
    const { reply, error } = await run.call('settings', 'GET', '/v1/policies/agent');
    if (error?.code === 'not_found') run.violate('the policy is gone');
    if (reply && !this.policies.includes(reply.text)) run.violate('the policy is an earlier one');
  }
}
