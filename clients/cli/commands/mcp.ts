import type { Command } from 'commander';
import { type CreateFlags, createRequest, withCreateFlags, withEnvFlag } from '../creation.ts';
import { remoteDaemon } from '../remote.ts';
import { ENDING_SIGNALS } from '../exit.ts';

/** These defaults clean up the sandboxes of a server that was killed. */
const UNATTENDED = { idleTimeout: 600, lifetime: 86_400 };
const EXTEND_EVERY_MS = 3_600_000;

export function registerMcpCommand(program: Command): void {
  withEnvFlag(withCreateFlags(program.command('mcp')))
    .description('serve a sandbox to a model, as MCP tools on standard input and output')
    .action(serve);
}

async function serve(flags: CreateFlags): Promise<void> {
  // A URL without a token is refused now, not at the model's first call.
  remoteDaemon();
  // The policy file is read now, so that later edits do not affect this session.
  const settings = createRequest({ ...UNATTENDED, ...flags });
  if (typeof settings.policy === 'object') {
    (await import('../../../broker/policy/parse.ts')).parsePolicy(settings.policy.text, settings.policy.file ?? '');
  }
  const [{ serveStdio }, { createMcpServer }, { Workspace }, { Outkey }] = await Promise.all([
    import('@modelcontextprotocol/server/stdio'),
    import('../../mcp/server.ts'),
    import('../../mcp/workspace.ts'),
    import('../../sdk/index.ts'),
  ]);
  const workspace = new Workspace(new Outkey(), settings);
  if (flags.lifetime === undefined)
    setInterval(() => void workspace.extend(UNATTENDED.lifetime), EXTEND_EVERY_MS).unref();
  const ended = new Promise((resolve) => {
    process.stdin.once('end', resolve);
    for (const signal of ENDING_SIGNALS) process.on(signal, resolve);
  });
  // The client's first message decides which version of the protocol is spoken.
  const server = serveStdio(() => createMcpServer(workspace));
  await ended;
  await server.close();
  await workspace.close();
}
