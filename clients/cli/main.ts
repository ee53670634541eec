#!/usr/bin/env node
// Command files only declare their flags. They import what does the work when they run, to keep start-up short.
import { Command } from 'commander';
import { codeOf } from '../../core/errors.ts';
import { registerAccessCommands } from './commands/access.ts';
import { registerApprovalCommands } from './commands/approvals.ts';
import { registerAuditCommands } from './commands/audit.ts';
import { registerBrokerCommands } from './commands/broker.ts';
import { registerCaCommands } from './commands/ca.ts';
import { registerCheckpointCommands } from './commands/checkpoints.ts';
import { registerConsoleCommands } from './commands/console.ts';
import { registerExecCommands } from './commands/exec.ts';
import { registerFileCommands } from './commands/files.ts';
import { registerFleetCommands } from './commands/fleet.ts';
import { registerHostCommands } from './commands/host.ts';
import { registerInitCommand } from './commands/init.ts';
import { registerIntegrationCommands } from './commands/integration.ts';
import { registerKeyCommands } from './commands/key.ts';
import { registerMcpCommand } from './commands/mcp.ts';
import { registerPolicyCommands } from './commands/policy.ts';
import { registerPresetCommands } from './commands/presets.ts';
import { registerProcessCommands } from './commands/processes.ts';
import { registerSandboxCommands } from './commands/sandbox.ts';
import { registerSecretCommands } from './commands/secret.ts';
import { registerTemplateCommands } from './commands/templates.ts';
import { registerTokenCommands } from './commands/token.ts';
import { addExamples } from './examples.ts';
import { reportFailure } from './output.ts';

const program = new Command('outkey').description("Runs an AI agent's code in a microVM that holds no credentials.");

registerHostCommands(program);
registerInitCommand(program);
registerExecCommands(program);
registerSandboxCommands(program);
registerCheckpointCommands(program);
registerTemplateCommands(program);
registerProcessCommands(program);
registerFileCommands(program);
registerSecretCommands(program);
registerKeyCommands(program);
registerCaCommands(program);
registerPolicyCommands(program);
registerAccessCommands(program);
registerApprovalCommands(program);
registerPresetCommands(program);
registerAuditCommands(program);
registerConsoleCommands(program);
registerBrokerCommands(program);
registerTokenCommands(program);
registerFleetCommands(program);
registerMcpCommand(program);
registerIntegrationCommands(program);

addExamples(program);

process.stdout.on('error', (error) => {
  if (codeOf(error) !== 'EPIPE') throw error;
});
// There is nowhere left to report this one, and a log on a full disk must not end the daemon.
process.stderr.on('error', () => {});

try {
  await program.parseAsync();
} catch (error) {
  reportFailure(error);
  process.exitCode = 1;
}
