import type { Logger } from 'pino';
import type { Authority } from '../../broker/authority/authority.ts';
import type { BrokerPool } from '../../broker/pool.ts';
import type { Config } from '../../core/config.ts';
import type { Machines } from '../machines/machines.ts';
import type { Store } from '../store/store.ts';
import type { Templates } from '../templates/templates.ts';

/** What the lifecycle works with. */
export interface Services {
  node: string;
  config: Config;
  log: Logger;
  store: Store;
  authority: Authority;
  broker: BrokerPool;
  templates: Templates;
  machines: Machines;
}

/** Who makes a call. */
export interface Actor {
  tenant: string;
  name: string;
}
