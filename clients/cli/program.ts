// Registers every command. Command files import their implementation only when they run, to keep start-up fast.
import { Command } from 'commander';
import { VERSION } from '../../core/version.ts';
import { registerAccessCommands } from './commands/access.ts';
import { registerAgentCommand } from './commands/agent.ts';
import { registerApprovalCommands } from './commands/approvals.ts';
import { registerAuditCommands } from './commands/audit.ts';
import { registerBackupCommands } from './commands/backup.ts';
import { registerBrokerCommands } from './commands/broker.ts';
import { registerCaCommands } from './commands/ca.ts';
import { registerCheckpointCommands } from './commands/checkpoints.ts';
import { registerConnectCommand } from './commands/connect.ts';
import { registerConsoleCommands } from './commands/console.ts';
import { registerExecCommands } from './commands/exec.ts';
import { registerFileCommands } from './commands/files.ts';
import { registerFleetCommands } from './commands/fleet.ts';
import { registerGuardrailsCommand } from './commands/guardrails.ts';
import { registerHostCommands } from './commands/host.ts';
import { registerInitCommand } from './commands/init.ts';
import { registerIntegrationCommands } from './commands/integration.ts';
import { registerKeyCommands } from './commands/key.ts';
import { registerMcpCommand } from './commands/mcp.ts';
import { registerPolicyCommands } from './commands/policy.ts';
import { registerProcessCommands } from './commands/processes.ts';
import { registerRepositoryCommands } from './commands/repository.ts';
import { registerSandboxCommands } from './commands/sandbox.ts';
import { registerSecretCommands } from './commands/secret.ts';
import { registerSubjectCommands } from './commands/subject.ts';
import { registerTemplateCommands } from './commands/templates.ts';
import { registerTenantCommands } from './commands/tenant.ts';
import { registerUsageCommand } from './commands/usage.ts';
import { registerReloadCommand } from './commands/reload.ts';
import { addTenantFlag } from './tenant.ts';
import { registerTokenCommands } from './commands/token.ts';
import { addExamples } from './examples.ts';
import { refuseLocalCommands } from './remote.ts';
import { registerSshCommands } from './commands/ssh.ts';

/** The command groups, in the order that `--help` lists them. */
const GROUPS: Record<string, ((program: Command) => void)[]> = {
  'Agents and repositories:': [registerAgentCommand, registerRepositoryCommands],
  'Sandboxes:': [
    registerExecCommands,
    registerSandboxCommands,
    registerCheckpointCommands,
    registerProcessCommands,
    registerFileCommands,
    registerSshCommands,
    registerTemplateCommands,
  ],
  'Policies and secrets:': [
    registerInitCommand,
    registerPolicyCommands,
    registerSecretCommands,
    registerConnectCommand,
    registerSubjectCommands,
    registerKeyCommands,
    registerCaCommands,
  ],
  'Audit and access control:': [
    registerAuditCommands,
    registerConsoleCommands,
    registerApprovalCommands,
    registerGuardrailsCommand,
    registerAccessCommands,
  ],
  'Proxy, MCP and API:': [registerBrokerCommands, registerMcpCommand, registerTokenCommands],
  'Teams:': [registerTenantCommands, registerUsageCommand],
  'The host and the fleet:': [
    registerHostCommands,
    registerReloadCommand,
    registerIntegrationCommands,
    registerBackupCommands,
    registerFleetCommands,
  ],
};

export function createProgram(): Command {
  const program = new Command('outkey').description("Runs an AI agent's code in a microVM that holds no credentials.");
  for (const [heading, registrars] of Object.entries(GROUPS)) {
    program.commandsGroup(heading);
    for (const register of registrars) register(program);
  }
  program.commandsGroup('Help:').helpCommand(true);
  addExamples(program);
  addTenantFlag(program);
  refuseLocalCommands(program);
  // --version counts only before a command, so that `outkey exec ID node --version` reaches the guest.
  return program.version(VERSION, '--version', "print Outkey's version").enablePositionalOptions();
}
