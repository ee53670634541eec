// The examples that `--help` shows under each command.
import type { Command } from 'commander';

export const EXAMPLES: Readonly<Record<string, readonly string[]>> = {
  '': [
    'outkey secret set anthropic-key',
    "outkey agent claude --name fix -- -p 'Fix the failing test'",
    'outkey pull fix',
    'outkey init agent.yaml',
    'outkey run --policy agent.yaml -- curl -sS https://api.example.com/v1/me',
    'outkey audit query',
  ],
  agent: [
    'outkey agent claude',
    "outkey agent codex --name fix -n 3 -- exec 'Fix the failing test'",
    'outkey agent claude --print-policy >team.yaml',
  ],
  connect: [
    'outkey connect gmail --policy assistant --subject ada',
    'outkey connect github --policy agent.yaml --device',
  ],
  diff: ['outkey diff fix', 'outkey diff fix | git apply'],
  pull: ['git switch "$(outkey pull fix)"'],
  run: ['outkey run --policy agent.yaml -- python3 - <agent.py', 'outkey run --memory 2G -- free -h'],
  create: [
    'id=$(outkey create --policy agent.yaml --idle-timeout 10m)',
    'outkey create --template docker --policy pull.yaml',
  ],
  exec: ['outkey exec $id -- ls -l'],
  cp: ['outkey cp ./src $id:src', 'outkey cp $id:report.txt .'],
  ssh: ['outkey ssh fix', 'outkey ssh fix -- make test'],
  'ssh-config': ['outkey ssh-config >~/.ssh/outkey.conf', 'rsync -a src/ fix.outkey:src/'],
  port: ['outkey port $id 3000', 'outkey port $id 5432 --tcp'],
  branch: ['outkey branch $id -n 3'],
  rollback: ['outkey rollback $id before-upgrade'],
  'template build': [
    "outkey template build tools --policy pip.yaml --setup 'pip install pandas'",
    'outkey template build dev --dockerfile Dockerfile . --policy build.yaml',
    'outkey template build app --image registry.example.com/acme/app:1.4 --memory 2G',
    "outkey template build web --image docker-archive:web.tar --start 'web serve' --ready 'web ping'",
  ],
  'secret set': [
    'echo "$KEY" | outkey secret set stripe-key --host api.stripe.com',
    "outkey secret set db --from 'vault:secret/app#password'",
  ],
  'policy explain': ['outkey policy explain agent.yaml POST https://api.stripe.com/v1/refunds'],
  'policy diff': ['outkey policy diff main/agent.yaml agent.yaml --markdown'],
  'policy learn': ['outkey policy learn agent.yaml --sandbox $id --descendants'],
  grant: ["outkey grant $id 'POST https://api.example.com/v1/jobs' --for 30m --reason 'Ticket 812'"],
  revoke: ["outkey revoke $id --reason 'Prompt injection.'"],
  'audit query': [
    'outkey audit query --sandbox $id --descendants --writes',
    'outkey audit query --verdict deny --since 24h',
  ],
  'audit export': ['outkey audit export --format csv --since 30d', 'outkey audit export --format log >audit.log'],
  'audit verify': ['outkey audit verify', 'outkey audit verify audit.log --key audit.pem'],
  broker: ['outkey broker --policy agent.yaml --listen 127.0.0.1:8080'],
  'token create': ['outkey token create ci --role operator --policy agent --ttl 7d'],
  'token revoke': ['outkey token revoke tok-0123456789abcdef --stop'],
  'tenant create': ['outkey tenant create data --sandboxes 20 --memory 16G --max-lifetime 7d'],
  usage: ['outkey usage', 'outkey usage --by label:job --since 7d --format csv'],
  extend: ['outkey extend $id --lifetime 2h'],
  'node drain': ['outkey node drain', 'outkey node drain host-7 --wait 2m'],
  backup: ['outkey backup /backups/outkey-$(date +%F)'],
  mcp: ['outkey mcp --policy agent.yaml'],
  completion: ['outkey completion bash >/etc/bash_completion.d/outkey'],
  systemd: ['outkey systemd >/etc/systemd/system/outkey.service && systemctl enable --now outkey'],
};

export function addExamples(command: Command, path: readonly string[] = []): void {
  const examples = EXAMPLES[path.join(' ')];
  if (examples) command.addHelpText('after', `\nExamples:\n${examples.map((line) => `  ${line}`).join('\n')}`);
  for (const child of command.commands) addExamples(child, [...path, child.name()]);
}
