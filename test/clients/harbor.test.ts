// Harbor, unchanged, builds a task's environment from an image in a registry on loopback, and runs its oracle there.
import { execFile, execFileSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { condaProgram } from '../support/conda.ts';
import { pythonPrefix } from '../support/python.ts';
import { REGISTRY, RegistryWorld } from './registry-world.ts';

const VERSIONS = ['harbor[e2b]==0.26.0', 'e2b==2.68.0'];
const PREFIX = pythonPrefix('harbor');
const world = new RegistryWorld();

/** The agent's phase has no network, and the verifier's has the policy's again. */
const TASK = {
  'instruction.md': 'Write the greeting and the name to answer.txt.\n',
  'task.toml': `schema_version = "1.4"
[agent]
network_mode = "no-network"
[environment]
build_timeout_sec = 1000.0
memory_mb = 256
`,
  'environment/Dockerfile': `FROM ${REGISTRY}/app:v1
ENV GREETING="hello from $ORIGIN,"
WORKDIR /app
COPY data/ data/
RUN tr a-z A-Z <data/name >name
`,
  'environment/data/name': 'harbor\n',
  'solution/solve.sh': '#!/bin/bash\necho "$GREETING $(<name)" >answer.txt\n',
  'tests/test.sh': `#!/bin/bash
[[ $(</app/answer.txt) == "hello from the image, HARBOR" ]]
echo $((1 - $?)) >/logs/verifier/reward.txt
`,
};

/** Harbor needs a newer Python than Debian's. */
function installHarbor(): void {
  const marker = join(PREFIX, 'installed');
  if (existsSync(marker) && readFileSync(marker, 'utf8') === VERSIONS.join()) return;
  execFileSync(condaProgram('python-3.12', 'python3.12', 'python=3.12').install(), ['-m', 'venv', PREFIX]);
  execFileSync(join(PREFIX, 'bin/pip'), ['install', '--quiet', '--no-compile', ...VERSIONS]);
  writeFileSync(marker, VERSIONS.join());
}

beforeAll(async () => {
  installHarbor();
  await world.open();
  for (const [name, text] of Object.entries(TASK)) world.home.write(`harbor/task/${name}`, text);
});
afterAll(() => world.close());

async function trial(name: string) {
  const cwd = join(world.home.root, 'harbor');
  const { apiKey, apiUrl, sandboxUrl, domain } = world.options;
  const env = {
    ...{ HOME: cwd, E2B_API_KEY: apiKey, E2B_API_URL: apiUrl, E2B_SANDBOX_URL: sandboxUrl, E2B_DOMAIN: domain },
    ...{ HARBOR_TELEMETRY: 'off', DO_NOT_TRACK: '1', HF_HUB_OFFLINE: '1', LITELLM_LOCAL_MODEL_COST_MAP: 'True' },
    ...{ PYTHON_DOTENV_DISABLED: '1', ...world.noWayOut },
  };
  const flags = ['--path', 'task', '--agent', 'oracle', '--env', 'e2b', '--trial-name', name, '--trials-dir', 'trials'];
  await promisify(execFile)(join(PREFIX, 'bin/harbor'), ['trial', 'start', ...flags], { cwd, env });
  const result = JSON.parse(readFileSync(join(cwd, 'trials', name, 'result.json'), 'utf8'));
  return { failure: result.exception_info, rewards: result.verifier_result?.rewards };
}

test("Harbor builds a task's environment once, and its oracle solves the task in each trial", async () => {
  for (const name of ['first', 'second']) expect(await trial(name)).toEqual({ failure: null, rewards: { reward: 1 } });
  const { entries } = await world.api.call('GET', '/v1/audit?kinds=admin');
  const count = (wanted: string) => entries.filter(({ action }) => action === wanted).length;
  expect(['template.build', 'access.narrow', 'access.lift'].map(count)).toEqual([1, 2, 2]);
  expect([await world.list(), world.strayCalls]).toEqual([[], []]);
});
