import { randomBytes } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { filesHolding, memoryHolds } from '../support/search.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld();

/** Where `text` is: among the guest's variables, in its memory, or in a file of the home, which has its disk and every log. */
async function whereIs(id, text) {
  const environments = await world.sh(id, 'sync; env; sudo cat /proc/[0-9]*/environ 2>/dev/null || true');
  return [
    ...(environments.includes(text) ? ['environment'] : []),
    ...(memoryHolds((await world.vmmOf(id)).pid, text) ? ['memory'] : []),
    ...filesHolding(world.home.root, text).map((path) => path.replace(/\/vm-\w+|\/.*\.jsonl/, '')),
  ].toSorted();
}

test('the secret is nowhere in the guest, the home or a log, though the origin echoes it; a planted one is found', async () => {
  world.origin.handler = ({ headers, url }, response) => {
    const body = JSON.stringify(headers);
    response.setHeader('x-echo', headers.authorization);
    if (url.endsWith('gzip')) response.setHeader('content-encoding', 'gzip').end(gzipSync(body));
    else response.end(body);
  };
  const id = await world.create();
  await world.sh(
    id,
    `curl -sSi -H "Authorization: Bearer $API_KEY" https://api.example.test/v1/plain >plain
     curl -sSi --compressed https://api.example.test/v1/gzip >gzip
     curl -sS -X DELETE https://api.example.test/v1/refused >refused
     grep -q "$API_KEY" plain && grep -q "$API_KEY" gzip`,
  );
  expect(world.origin.requests.map(({ headers }) => headers.authorization)).toEqual(
    Array(2).fill(`Bearer ${world.secret}`),
  );
  expect(await whereIs(id, world.secret)).toEqual([]);

  const planted = `sk_live_${randomBytes(16).toString('hex')}`;
  world.home.write('stray.log', Buffer.from(`x${planted}`).toString('base64'));
  await world.sh(id, 'sleep 1000 & echo $PLANTED >planted; curl -s https://api.example.test/$PLANTED', {
    env: { PLANTED: planted },
  });
  expect(await whereIs(id, planted)).toEqual(['audit', 'environment', 'machines/disk', 'memory', 'stray.log']);
});
