// Each service's preset, with its vendor's own client: a day's ordinary calls, and one refusal.
import { copyFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { condaProgram } from '../support/conda.ts';
import { S3_HOST, S3_KEYS, startS3 } from '../support/s3.ts';
import { hostPython, nodeModules, PROGRAMS } from './prepare.ts';
import { github, githubAsApp, gitlab } from './vendors/forges.ts';
import { MODELS } from './vendors/models.ts';
import { stageFor } from './vendors/stage.ts';
import { WORKSPACES } from './vendors/workspaces.ts';

const SDKS = [
  ...['undici@7', 'openai@6', '@anthropic-ai/sdk@1', '@google/genai@2', '@tavily/core@0.7', '@slack/bolt@5'],
  ...['@notionhq/client@5', '@linear/sdk', 'stripe@23', '@googleapis/gmail@18', '@octokit/rest@22'],
];

test.for(Object.entries({ ...MODELS, ...WORKSPACES, github, githubAsApp }))(
  'the SDK for %s',
  async ([name, vendor]) => {
    const stage = await stageFor(vendor);
    symlinkSync(await nodeModules(SDKS), join(stage.home.root, 'node_modules'));
    copyFileSync(join(PROGRAMS, 'vendors.mjs'), join(stage.home.root, 'vendors.mjs'));
    const command = `${process.execPath} vendors.mjs ${vendor.program ?? name}`;
    expect(await stage.day(`${command} day`)).toBe(vendor.output);
    await stage.refused(`${command} refused`);
  },
);

test("gh checks its login, and curl reads a file from GitHub's raw host", async () => {
  const stage = await stageFor(github);
  const env = { GH: condaProgram('gh').install(), GH_NO_UPDATE_NOTIFIER: '1', GH_TELEMETRY: 'false' };
  expect(await stage.day('$GH auth status', env)).toContain('Logged in to github.com account bot');
  const raw = 'curl -fsS -H "Authorization: token $GH_TOKEN" https://raw.githubusercontent.com/acme/app/main/README';
  expect(await stage.day(raw)).toBe('Hello');
  await stage.refused('$GH api repos/acme/other >/dev/null', env);
});

test('glab', async () => {
  const stage = await stageFor(gitlab);
  const quiet = { GLAB_CHECK_UPDATE: 'false', GLAB_SEND_TELEMETRY: 'false', GLAB_NO_PROMPT: '1' };
  const env = { GLAB: condaProgram('glab').install(), GITLAB_HOST: 'git.example.test', ...quiet };
  const commands = ['issue list', 'mr list', 'issue note 1 -m Done'].map((each) => `$GLAB ${each} -R acme/app`);
  const output = await stage.day([...commands, '$GLAB api projects/acme%2Fapp'].join('\n'), env);
  expect(output).toMatch(/Hello.*Fix.*note_3.*"runners_token": ?""/s);
  await stage.refused('$GLAB issue note 1 -m /close -R acme/app', env);
});

test('boto3, against an S3 server that checks signatures', async () => {
  const { address, ca, stop } = await startS3();
  const endpoint = `https://${S3_HOST}`;
  const use = {
    preset: 's3',
    secret: 'aws',
    endpoint,
    region: 'eu-west-1',
    bucket: 'data',
    prefix: 'out',
    write: true,
  };
  const rules = [{ allow: `PUT ${endpoint}/data`, credential: 's3' }];
  const secrets = { aws: `${S3_KEYS.id}:${S3_KEYS.secret}` };
  const stage = await stageFor({ use, rules, secrets, server: { address, ca, close: async () => stop() } });
  const env = {
    PYTHONPATH: await hostPython(['boto3']),
    AWS_ENDPOINT_URL: endpoint,
    AWS_EC2_METADATA_DISABLED: 'true',
  };
  const python = (...lines) => `python3 -c "import boto3; s3 = boto3.client('s3'); ${lines.join('; ')}"`;
  const object = "Bucket='data', Key='out/dt=2026/a b.txt'";
  const day = python(
    "s3.create_bucket(Bucket='data')",
    `s3.put_object(${object}, Body=b'Hello')`,
    `print(s3.get_object(${object})['Body'].read(), s3.list_objects_v2(Bucket='data', Prefix='out/')['KeyCount'])`,
  );
  expect(await stage.day(day, env)).toBe("b'Hello' 1");
  await stage.refused(python(`s3.delete_object(${object})`), env);
});
