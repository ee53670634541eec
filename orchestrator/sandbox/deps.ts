// What the operations on sandboxes work with. Each one's signature picks the parts that it needs.
import type { Logger } from 'pino';
import type { Config } from '../../core/config.ts';
import type { Store } from '../store/store.ts';
import type { NamedTemplates } from '../templates/named.ts';
import type { Templates } from '../templates/templates.ts';
import type { SandboxAudit } from './audit.ts';
import type { CommandExits } from './command-exits.ts';
import type { SandboxNetwork } from './network.ts';
import type { SandboxPolicies } from './policies.ts';
import type { SandboxRegistry } from './registry.ts';
import type { SandboxSnapshots } from './snapshots.ts';
import type { Tenancy } from './tenancy.ts';
import type { SandboxVms } from './vms.ts';

interface Parts {
  audit: SandboxAudit;
  /** The size and limits of a sandbox whose creator names none. */
  defaults: Config['sandbox'];
  exits: CommandExits;
  log: Logger;
  namedTemplates: NamedTemplates;
  network: SandboxNetwork;
  policies: SandboxPolicies;
  registry: SandboxRegistry;
  snapshots: SandboxSnapshots;
  store: Store;
  templates: Templates;
  tenancy: Tenancy;
  vms: SandboxVms;
}

export type Needs<Name extends keyof Parts> = Readonly<Pick<Parts, Name>>;
