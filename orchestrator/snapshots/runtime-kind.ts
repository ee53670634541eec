// What decides whether saved memory loads on a host.
import { z } from 'zod';
import { OutkeyError } from '../../core/errors.ts';

/** These matter only to some runtimes, and older snapshots, templates and nodes do not state them. */
export interface RuntimeDetails {
  /** This is the version of the saved state's format, where the runtime's own version does not settle it. */
  readonly snapshotFormat?: string | undefined;
  /** This is the major and minor version of the host's kernel, where the saved state includes the kernel's own. */
  readonly hostKernel?: string | undefined;
}

export interface RuntimeKind extends RuntimeDetails {
  readonly name: string;
  readonly version: string;
  readonly cpu: string;
}

export const runtimeKindSchema = z.object({
  name: z.string(),
  version: z.string(),
  cpu: z.string(),
  snapshotFormat: z.string().optional(),
  hostKernel: z.string().optional(),
});

/** Copies the kind out of a runtime, to be stored. Templates' ids are hashes of this, so its keys keep their order. */
export function kindOf({ name, version, cpu, snapshotFormat, hostKernel }: RuntimeKind): RuntimeKind {
  return { name, version, cpu, snapshotFormat, hostKernel };
}

/** Every node of a fleet states this, and older ones compare it as text, so its form must never change. */
export function labelOf({ name, version, cpu }: RuntimeKind): string {
  return `${name} ${version} (CPU: ${cpu})`;
}

export function describeRuntime(kind: RuntimeKind): string {
  return labelOf(kind) + describeDetails(kind);
}

export function describeDetails({ snapshotFormat, hostKernel }: RuntimeDetails): string {
  return (
    (snapshotFormat ? ` with snapshot format ${snapshotFormat}` : '') + (hostKernel ? ` on Linux ${hostKernel}` : '')
  );
}

/** Whether memory that one of them saved loads under the other. */
export function isSameKind(a: RuntimeKind, b: RuntimeKind): boolean {
  return labelOf(a) === labelOf(b) && detailsAgree(a, b);
}

/** A detail that one side does not state is given the benefit of the doubt, or older snapshots would be stranded. */
export function detailsAgree(a: RuntimeDetails, b: RuntimeDetails): boolean {
  return (['snapshotFormat', 'hostKernel'] as const).every((key) => !a[key] || !b[key] || a[key] === b[key]);
}

/** This refuses a disk that only the runtime which wrote it can use. */
export function otherRuntime(subject: string, now: string, then?: string): OutkeyError {
  return new OutkeyError(
    'conflict',
    `${subject} was made under ${then ?? 'another runtime'}, and ${now} cannot use its disk. It has been kept.`,
    `To reach its files, write ${then ? `\`vmm: ${then}\`` : 'the earlier `vmm`'} in config.yaml and run \`outkey restart\`.`,
  );
}
