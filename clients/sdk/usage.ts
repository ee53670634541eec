import { text } from 'node:stream/consumers';
import type { Dimension, UsageReport } from '../../orchestrator/teams/usage.ts';
import { timeOf } from './audit.ts';
import { type Cancellable, Resource } from './connection.ts';
import { queryOf } from './transport.ts';

export interface UsageOptions extends Cancellable {
  /** The default is `tenant`. */
  by?: Dimension | undefined;
  /** The whole of this day in UTC counts. The default is 30 days ago. */
  since?: Date | number | undefined;
}

export class Usage extends Resource {
  report(options: UsageOptions = {}): Promise<UsageReport> {
    return this.connection.get(`/v1/usage?${usageQuery(options)}`, options);
  }

  /** Gives the same figures in Prometheus's text format. */
  async metrics(options: UsageOptions = {}): Promise<string> {
    return text(await this.connection.stream('GET', `/v1/usage/metrics?${usageQuery(options)}`, options));
  }
}

export function usageQuery({ by, since }: UsageOptions): string {
  return queryOf({ by, since: timeOf(since) });
}
