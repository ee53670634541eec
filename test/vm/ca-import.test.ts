import { expect, test } from 'vitest';
import { makeCa } from '../support/company-ca.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld();
const ROOT = '"$NODE_EXTRA_CA_CERTS"';
const SHOW_AND_CALL = `cat ${ROOT}; curl -sS --cacert ${ROOT} --capath /none https://api.example.test/v1/me`;

test('new sandboxes get an imported CA, and earlier ones and their branches keep working', async () => {
  const [running, paused] = [await world.create(), await world.create()];
  await world.post(paused, 'pause');
  const own = `${await world.cli(['ca', 'show'])}\n`;
  const root = makeCa(world.home, { type: 'rsa' });
  await world.cli(['ca', 'import', ...makeCa(world.home, { parent: root, type: 'p384' }).args]);

  const later = await world.create();
  expect(await world.sh(later, SHOW_AND_CALL)).toBe(`${root.pem}ok`);
  for (const id of [running, ...(await world.branch(paused)), paused]) {
    expect(await world.sh(id, SHOW_AND_CALL)).toBe(`${own}ok`);
  }

  await world.cli(['down']);
  await world.cli(['ls']);
  expect(await world.sh(later, SHOW_AND_CALL)).toBe(`${root.pem}ok`);
  expect(await world.sh(running, SHOW_AND_CALL)).toBe(`${own}ok`);
}, 900_000);
