// One sandbox, and the values that it may hold after all that it was told and all that was done to it.
let lastValue = 0;

/** Under a lock and only upwards, since a write whose caller was cut off may still be on its way. */
const WRITE = `exec 9>/dev/shm/lock; flock 9
disk=$(cat value 2>/dev/null || echo 0); echo "$disk $(cat /dev/shm/value 2>/dev/null || echo 0)"
[ $NEXT -gt $disk ]
echo $NEXT >/dev/shm/next; mv /dev/shm/next /dev/shm/value
echo $NEXT >next; sync next; mv next value; sync .`;

const union = (...sets) => new Set(sets.flatMap((set) => [...set]));

export class Guest {
  /** By name, the values that each may hold. */
  checkpoints = new Map();
  deaths = 0;
  mayHaveBooted = false;

  constructor(run, id, { values = new Set([0]), subject, mail = { tried: false, paths: [] } }) {
    Object.assign(this, { run, id, path: `/v1/sandboxes/${id}`, values, subject, mail });
  }

  /** A death may cost it its memory, and never an acknowledged write. */
  noteDeath() {
    this.deaths++;
    this.mayHaveBooted = true;
  }

  /** Checks what it holds, and gives it a new value. Says whether that was acknowledged. */
  async write() {
    const [next, { deaths }] = [++lastValue, this];
    const command = { command: ['bash', '-ec', WRITE], env: { NEXT: `${next}` }, timeoutSeconds: 120 };
    const { reply, error } = await this.run.call('write', 'POST', `${this.path}/exec`, command);
    if (error?.code === 'not_found') this.run.violate(`${this.id} is gone`);
    if (reply?.stdout) {
      const [disk, memory] = reply.stdout.trim().split(' ').map(Number);
      const isSound = this.values.has(disk) && (this.values.has(memory) || (memory === 0 && this.mayHaveBooted));
      this.run.count('states checked');
      if (!isSound) this.run.violate(`${this.id} has ${disk} on disk and ${memory} in memory, not ${[...this.values]}`);
    }
    if (reply?.exitCode !== 0) {
      if (reply) this.run.count(`write: exit ${reply.exitCode} ${reply.stderr.trim().slice(-60)}`);
      this.values = union(this.values, [next]);
      return false;
    }
    this.values = new Set([next]);
    if (this.deaths === deaths) this.mayHaveBooted = false;
    return true;
  }

  async callOut() {
    const url = `https://api.example.test/v1/${++lastValue}`;
    const script = `curl -sim 60 '${url}/[1-${this.run.between(1, 40)}]' | tee replies; curl -sm 60 -X DELETE ${url}; head -c 2M /dev/urandom >/dev/shm/dirty`;
    const { reply } = await this.run.call('requests', 'POST', `${this.path}/exec`, { command: ['bash', '-c', script] });
    if (reply?.stdout.includes(this.run.world.secret)) this.run.violate(`${this.id} was given the secret`);
    if (reply?.stdout.includes('x-echo: Bearer ')) this.run.count('echoes checked');
  }

  /** For a pause, a checkpoint or a branch. */
  save(action, json) {
    return this.run.call(action, 'POST', `${this.path}/${action}`, json);
  }

  async checkpoint() {
    const name = `c${++lastValue}`;
    if ((await this.save('checkpoints', { name })).reply)
      this.checkpoints.set(name, { values: this.values, mayHaveBooted: this.mayHaveBooted });
  }

  async rollBack() {
    const [checkpoint, then] = this.run.pick([...this.checkpoints]) ?? [];
    if (!then) return;
    const { reply, error } = await this.run.call('rollback', 'POST', `${this.path}/rollback`, { checkpoint });
    if (error?.code === 'not_found') this.run.violate(`${this.id} has lost its checkpoint ${checkpoint}`);
    this.values = reply ? then.values : union(this.values, then.values);
    this.mayHaveBooted ||= then.mayHaveBooted;
  }
}
