// The last release writes a home, and today's code opens it. Every change must pass this.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Transport } from '../../clients/sdk/transport.ts';
import { freePorts } from '../support/conda.ts';
import { CLI } from '../support/home.ts';
import { buildRelease } from '../support/release.ts';
import { expectState, writeState } from '../support/released-state.ts';
import { VMM, World } from '../support/world.ts';

const world = new World();
// The release has no gVisor.
const vmm = VMM === 'gvisor' ? 'qemu' : VMM;
let port;

beforeAll(async () => {
  const released = await buildRelease();
  [port] = await freePorts(1);
  await world.open({ vmm, api: { listen: `127.0.0.1:${port}` } }, (home) => (home.program = released));
}, 1_200_000);
afterAll(() => world.close());

test("today's code opens all that the last release stored, and adopts its guest", { timeout: 600_000 }, async () => {
  const state = await writeState(world);
  await world.cli(['down']);
  world.home.program = CLI;

  // `auto` must keep the installation's runtime, although gVisor is there now.
  if (VMM === 'gvisor') world.configure({ vmm: 'auto' });
  await expectState(world, state, world.secret);
  if (VMM === 'gvisor') {
    world.configure({ vmm, api: { listen: `127.0.0.1:${port}` } });
    await world.cli(['restart']);
  }
  const remote = new Transport({ url: new URL(`http://127.0.0.1:${port}`), token: state.token });
  expect(await remote.call('GET', '/healthz')).toMatchObject({ status: 'ok' });
  expect(await remote.call('GET', `/v1/sandboxes/${state.running}`)).toMatchObject({ id: state.running });
});
