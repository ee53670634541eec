import type { Readable } from 'node:stream';
import type { AuditEntry } from '../../broker/audit/query/entry.ts';
import type { AuditFilter } from '../../broker/audit/query/filter.ts';
import type { Order, Page } from '../../broker/audit/query/log.ts';
import type { Summary } from '../../broker/audit/query/summary.ts';
import type { Verification } from '../../broker/audit/sign/verify.ts';
import { invalidInput } from '../../core/errors.ts';
import { type Cancellable, Resource } from './connection.ts';
import { paginate } from './pages.ts';
import { queryOf, route } from './transport.ts';

/** The API's maximum page size. */
export const PAGE_ENTRIES = 1000;

/** Each time is a date, or milliseconds since 1970. `until` is not included. */
export interface AuditPeriod {
  since?: Date | number | undefined;
  until?: Date | number | undefined;
}

export interface AuditQuery extends Omit<AuditFilter, 'tenant' | 'hidesQuiet' | 'since' | 'until'>, AuditPeriod {
  /** Includes the refusals that a `quiet` rule expects. The default is false. */
  quiet?: boolean | undefined;
}

export interface AuditPageQuery extends AuditQuery {
  /** The default is `newest`. */
  order?: Order | undefined;
  /** The default is 100, and the most is 1,000. */
  limit?: number | undefined;
  /** The `next` of the page before. */
  before?: string | undefined;
}

/** The audit log, for an auditor or an admin. A token reads its own tenant's entries. Entries hold guests' text. */
export class Audit extends Resource {
  async page({ signal, ...query }: AuditPageQuery & Cancellable = {}): Promise<Page> {
    return this.connection.get(`/v1/audit?${parametersOf(query)}`, { signal });
  }

  /** Yields every entry that matches, by default the oldest first. It holds one page at a time. */
  async *entries(query: Omit<AuditPageQuery, 'limit' | 'before'> & Cancellable = {}): AsyncGenerator<AuditEntry, void> {
    const asked = { ...query, order: query.order ?? 'oldest', limit: PAGE_ENTRIES };
    for await (const { entries } of paginate((before) => this.page({ ...asked, before }))) yield* entries;
  }

  /** `id` is an entry's `requestId`, or a prefix that only one has. */
  get(id: string, options?: Cancellable): Promise<AuditEntry> {
    return this.connection.get(route`/v1/audit/entries/${id}`, options);
  }

  async summary({ signal, ...query }: AuditQuery & Cancellable = {}): Promise<Summary> {
    return this.connection.get(`/v1/audit/summary?${parametersOf(query)}`, { signal });
  }

  /** Streams the tenant's signed export, which `outkey audit verify FILE --key KEY` checks anywhere. */
  async export({ signal, ...period }: AuditPeriod & Cancellable = {}): Promise<Readable> {
    return this.connection.stream('GET', `/v1/audit/export?${parametersOf(period)}`, { signal });
  }

  /** Gives the key that verifies exports, as PEM. */
  async publicKey(options?: Cancellable): Promise<string> {
    return (await this.connection.get<{ publicKey: string }>('/v1/audit/key', options)).publicKey;
  }

  /** Verifies the whole log, which only the host's owner may. */
  verify(options?: Cancellable): Promise<Verification> {
    return this.connection.get('/v1/audit/verify', options);
  }
}

export function parametersOf({ labels, since, until, ...rest }: AuditPageQuery): string {
  return queryOf({ ...rest, label: labels, since: timeOf(since), until: timeOf(until) });
}

export function timeOf(time: Date | number | undefined): string | undefined {
  if (time === undefined) return undefined;
  const date = new Date(time);
  if (!Number.isNaN(date.getTime())) return date.toISOString();
  throw invalidInput('A time of the period is invalid.', 'Give a Date, or milliseconds since 1970.');
}
