// What a person waits for: the CLI on the host, and everyday programs in a fresh guest.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { CLI } from '../support/home.ts';
import { World } from '../support/world.ts';
import { interleave, time } from './measure.ts';

export async function* cli() {
  const world = await new World().open();
  try {
    const id = await world.create();
    // NODE_EXTRA_CA_CERTS or NODE_OPTIONS would slow every start of Node alike, and flatter the ratios.
    const env = { OUTKEY_HOME: world.home.root, OUTKEY_CACHE: world.home.cache };
    const node =
      (...args) =>
      () =>
        time(() => {
          const running = promisify(execFile)(process.execPath, args, { env });
          running.child.stdin.end();
          return running;
        });
    const { floor, help, check, exec, own } = await interleave(31, {
      floor: node('-e', '0'),
      help: node(CLI, '--help'),
      check: node(CLI, 'policy', 'check', world.policy),
      exec: node(CLI, 'exec', id, '--', 'true'),
      own: () => time(() => world.exec(id, ['true'])),
    });
    const beside = { unit: 'ms', beside: 'node -e 0', baseline: floor };
    yield { measure: 'outkey --help', value: help, ...beside, maxRatio: 2 };
    yield { measure: 'outkey policy check', value: check, ...beside, maxRatio: 3 };
    yield { measure: "outkey exec, less the command's own time", value: exec - own, ...beside, maxRatio: 3 };
  } finally {
    await world.close();
  }
}

const PROGRAMS = {
  'bash -l': 'bash -lc true',
  python: 'python3 -c "import json, ssl"',
  node: 'node -e 0',
  'git clone': 'git clone -q --no-local /tmp/origin $(mktemp -d)',
  'npm install': 'cd $(mktemp -d); npm install --offline --no-audit /tmp/package.tgz',
};
/** A repository and a package of 100 files each, as a base64 archive. */
const FIXTURES = `cd /tmp; mkdir package; cd package; for n in {1..99}; do seq $n 200 >$n.js; done
  echo '{"name":"small","version":"1.0.0"}' >package.json; tar czf ../package.tgz -C .. package
  git init -q; git add .; git -c user.name=a -c user.email=a@example.test commit -qm first; mv .git ../origin
  tar czf - -C .. origin package.tgz | base64`;

export async function* guest() {
  const world = await new World().open();
  try {
    const stdin = await world.sh(await world.create(), FIXTURES);
    for (const [name, script] of Object.entries(PROGRAMS)) {
      const { fresh } = await interleave(3, {
        async fresh() {
          const id = await world.create();
          await world.sh(id, 'base64 -d | tar xzf - -C /tmp', { stdin });
          const [first, second] = [await time(() => world.sh(id, script)), await time(() => world.sh(id, script))];
          await world.removeAll();
          return { first, second };
        },
      });
      yield {
        measure: `${name}, in a fresh sandbox`,
        value: fresh.first,
        unit: 'ms',
        beside: 'a second time',
        baseline: fresh.second,
      };
    }
  } finally {
    await world.close();
  }
}
