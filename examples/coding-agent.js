// An agent that asks a model for a change and pushes it to a branch, and holds neither key.
//
//   echo "$GITHUB_TOKEN" | outkey secret set github-token
//   echo "$ANTHROPIC_API_KEY" | outkey secret set anthropic-key
//   node examples/coding-agent.js acme/app MODEL 'Say in the README what this is.'
import { Outkey } from 'outkey';

const [repo, model, task] = process.argv.slice(2);
if (!task) throw new Error('Give a repository, a model and a task.');

const policy = {
  version: 1,
  name: 'coding-agent',
  use: [
    { preset: 'github', secret: 'github-token', repos: [repo], push: ['agent/*'] },
    { preset: 'anthropic', secret: 'anthropic-key', models: [model] },
  ],
};

// This runs in the guest. ANTHROPIC_API_KEY is a placeholder there, and git has no credential at all.
const AGENT = `
import json, os, pathlib, urllib.request
readme = next(pathlib.Path().glob('README*'))
prompt = f"{os.environ['TASK']}\\nReply with the whole new file, and nothing else.\\n\\n{readme.read_text()}"
request = urllib.request.Request(
    'https://api.anthropic.com/v1/messages',
    json.dumps({'model': os.environ['MODEL'], 'max_tokens': 4096, 'messages': [{'role': 'user', 'content': prompt}]}).encode(),
    {'x-api-key': os.environ['ANTHROPIC_API_KEY'], 'anthropic-version': '2023-06-01', 'content-type': 'application/json'},
)
readme.write_text(json.load(urllib.request.urlopen(request))['content'][0]['text'])
`;

const sandbox = await new Outkey().create({ policy: { text: JSON.stringify(policy) }, lifetimeSeconds: 3600 });

async function run(command, cwd) {
  const onOutput = ({ stream, data }) => process[stream].write(data);
  const { exitCode } = await sandbox.exec(command, { cwd, env: { TASK: task, MODEL: model }, onOutput });
  if (exitCode !== 0) throw new Error(`${command[0]} exited with ${exitCode}.`);
}

try {
  const branch = `agent/${sandbox.id}`;
  await run(['git', 'clone', '--quiet', `https://github.com/${repo}.git`, 'work']);
  await run(['python3', '-c', AGENT], 'work');
  await run(['git', '-c', 'user.name=Agent', '-c', 'user.email=agent@example.com', 'commit', '-qam', task], 'work');
  await run(['git', 'push', '--quiet', 'origin', `HEAD:${branch}`], 'work');
  console.log(`Pushed ${branch}. See what it did: outkey audit query --sandbox ${sandbox.id}`);
} finally {
  await sandbox.remove();
}
