// What the package exports.
export { type ErrorCode, OutkeyError } from '../../core/errors.ts';
export type {
  CheckpointView as Checkpoint,
  SandboxView as SandboxInfo,
  TemplateView as Template,
} from '../../orchestrator/frontends/rest/schemas.ts';
export type { LeftoversView as Leftovers, TokenView as Token } from '../../orchestrator/frontends/rest/tokens.ts';
export type { TreeView as SandboxTree } from '../../orchestrator/frontends/rest/tree.ts';
export type { TenantChanges, TenantInfo as Tenant } from '../../orchestrator/teams/tenants.ts';
export type { UsageReport, UsageRow } from '../../orchestrator/teams/usage.ts';
export type { FileEvent, FileInfo } from '../../orchestrator/runtime/guest/files.ts';
export type { AuditEntry } from '../../broker/audit/query/entry.ts';
export type { Connected, StartedConsent, StartedDeviceConsent, SubjectCredential } from '../../broker/consent/views.ts';
export type { AuditQuery } from './audit.ts';
export type { CodeOptions, CodeOutput, CodeResult, Execution } from './code.ts';
export type { Cancellable, ConnectOptions } from './connection.ts';
export type { FileOptions, Files } from './files.ts';
export { type CreateOptions, type ListOptions, Outkey } from './outkey.ts';
export type { Output, Process } from './process.ts';
export type { Change, ChangedFile, Pulled } from './repository/receive.ts';
export type { Repository } from './repository/repository.ts';
export type { Command, CommandOptions, ExecOptions, ExecResult, PortOptions, Sandbox } from './sandbox.ts';
