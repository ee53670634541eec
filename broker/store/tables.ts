import type { Generated, Kysely } from 'kysely';
import { type Database, migrate, type Migration, statements } from '../../core/database.ts';
import { countChanges } from '../../core/store-identity.ts';

export interface Tables {
  /** `settings` is `TenantSettings` as JSON. A removed tenant keeps its row, so that its name is never used again. */
  tenants: { tenant: string; settings: string; removed_at: string | null };
  tenant_keys: { tenant: string; provider: string; wrapped_key: Buffer };
  /**
   * A removed secret keeps its row without a value, so that its versions never repeat. A name that only subjects have
   * values for has such a row too, which holds their placeholder.
   */
  secrets: {
    tenant: string;
    /** This comes from `storedName`, here and in `retired_secrets`. */
    name: string;
    /** This is empty for a shared secret, here and in the other tables. */
    subject: string;
    version: number;
    placeholder: string;
    /** A JSON list of host patterns. The seal covers it. */
    hosts: string;
    /** Where the value is kept, if not here. The seal then covers this, and holds nothing. */
    source: string | null;
    wrapped_key: Buffer | null;
    sealed_value: Buffer | null;
    updated_at: string;
    /** A `Consent`, sealed under the value's key, and the name of its account. */
    sealed_consent: Buffer | null;
    account: string | null;
    /** A `Lapse` as JSON, and when the webhook is next to be told of it. */
    lapse: string | null;
    announce_at: string | null;
    /** In a fleet, the id of the data directory that is trading this refresh token for the next. */
    spent_by: string | null;
  };
  /** A consent that a user has been asked for. Its id is the hash of its state. */
  pending_consents: {
    id: string;
    tenant: string;
    subject: string;
    wrapped_key: Buffer;
    sealed_value: Buffer;
    /** This is 1 once the state has been used. The row stays until it expires, or its subject is removed. */
    is_spent: Generated<number>;
    /** For the device flow, the wait between polls, and the time of the next. */
    interval_seconds: number;
    poll_at: string;
    expires_at: string;
  };
  /** Earlier values, each sealed as it was in `secrets`. */
  retired_secrets: {
    tenant: string;
    name: string;
    /** The version, or a random id for a value that came from a source. */
    key_id: string;
    /** What the seal covers. */
    binding: string;
    wrapped_key: Buffer;
    sealed_value: Buffer;
    expires_at: string;
  };
  policies: { tenant: string; name: string; hash: string; text: string; updated_at: string };
  certificate_authorities: {
    tenant: string;
    /**
     * An imported CA's role continues with `:` and its root's id. In a fleet, an intermediate's ends in `@` and its
     * data directory's id.
     */
    role: string;
    /** Counts imports, the highest being the one in use. Zero in every other row. */
    generation: number;
    certificate: string;
    wrapped_key: Buffer;
    sealed_private_key: Buffer;
    expires_at: string;
  };
  tokens: {
    tenant: string;
    source: string;
    subject: string;
    wrapped_key: Buffer;
    sealed_value: Buffer;
    expires_at: string;
  };
  locks: { tenant: string; name: string; owner: string; expires_at: string };
  signing_keys: { tenant: string; purpose: string; wrapped_key: Buffer };
  /** Guests are given this key, so it is stored unencrypted. */
  decoy_keys: { tenant: string; private_key: string };
  /** `revision` rises with each change to a tenant's guardrails, grants or revocations. */
  overlays: { tenant: string; revision: number; guardrails: string | null };
  grants: { tenant: string; id: string; body: string; expires_at: string };
  revocations: { tenant: string; sandbox: string; reason: string };
  /** Both times are in milliseconds since 1970. A row lasts as long as its workload's token. */
  workload_taints: { tenant: string; workload: string; name: string; since: number; expires_at: number };
  usage: { tenant: string; key: string; used: number; since: number };
  approvals: {
    id: string;
    tenant: string;
    sandbox: string;
    fingerprint: string;
    question: string;
    state: 'pending' | 'approved' | 'denied' | 'used' | 'withdrawn';
    /** A client waits on its connection until this time. */
    held_until: string | null;
    /** These two are 0 or 1. See `Approval`. */
    is_held_write: number;
    is_delivered: number;
    actor: string | null;
    note: string | null;
    created_at: string;
    expires_at: string;
  };
  /** A chain belongs to a writer, which serves every tenant. Each record names its own tenant. */
  audit_chains: {
    id: string;
    number: number;
    opened_at: string;
    checkpoint: string | null;
    shipped_bytes: Generated<number>;
    /**
     * 1 for a presigned chain, which waits, signed and without a file, for a writer that starts during a KMS outage.
     */
    is_spare: Generated<number>;
    /**
     * In a fleet, the id of the data directory that has the chain's file. The next fields say how much of it the bucket
     * has.
     */
    writer: string | null;
    archive: Generated<'open' | 'closed' | 'retired'>;
    archived_bytes: Generated<number>;
    archived_checkpoint: string | null;
    /** The requests up to here are counted in the tenants' usage. */
    metered_bytes: Generated<number>;
  };
  /** Each segment holds the bytes of a chain from the end of the one before. */
  audit_segments: { chain: string; end_byte: number; name: string };
  /** Objects in the bucket that are deleted when they are due. */
  discarded_objects: { name: string; due: string };
}

export type BrokerStore = Kysely<Tables>;
export type Row<Table extends keyof Tables> = Tables[Table];

/** SQL that SQLite and PostgreSQL both take. */
const MIGRATIONS: readonly Migration[] = [
  async ({ schema }) => {
    await schema
      .createTable('tenant_keys')
      .addColumn('tenant', 'text', (column) => column.primaryKey())
      .addColumn('provider', 'text', (column) => column.notNull())
      .addColumn('wrapped_key', 'bytea', (column) => column.notNull())
      .execute();
    await schema
      .createTable('secrets')
      .addColumn('tenant', 'text', (column) => column.notNull())
      .addColumn('name', 'text', (column) => column.notNull())
      .addColumn('version', 'integer', (column) => column.notNull())
      .addColumn('placeholder', 'text', (column) => column.notNull())
      .addColumn('hosts', 'text', (column) => column.notNull())
      .addColumn('wrapped_key', 'bytea')
      .addColumn('sealed_value', 'bytea')
      .addColumn('updated_at', 'text', (column) => column.notNull())
      .addPrimaryKeyConstraint('secrets_key', ['tenant', 'name'])
      .execute();
    await schema
      .createTable('policies')
      .addColumn('tenant', 'text', (column) => column.notNull())
      .addColumn('name', 'text', (column) => column.notNull())
      .addColumn('hash', 'text', (column) => column.notNull())
      .addColumn('text', 'text', (column) => column.notNull())
      .addColumn('updated_at', 'text', (column) => column.notNull())
      .addPrimaryKeyConstraint('policies_key', ['tenant', 'name'])
      .execute();
    await schema
      .createTable('certificate_authorities')
      .addColumn('tenant', 'text', (column) => column.notNull())
      .addColumn('role', 'text', (column) => column.notNull())
      .addColumn('certificate', 'text', (column) => column.notNull())
      .addColumn('wrapped_key', 'bytea', (column) => column.notNull())
      .addColumn('sealed_private_key', 'bytea', (column) => column.notNull())
      .addColumn('expires_at', 'text', (column) => column.notNull())
      .addPrimaryKeyConstraint('certificate_authorities_key', ['tenant', 'role'])
      .execute();
    await schema
      .createTable('audit_chains')
      .addColumn('id', 'text', (column) => column.primaryKey())
      .addColumn('opened_at', 'text', (column) => column.notNull())
      .execute();
  },
  ({ schema }) => schema.alterTable('secrets').addColumn('source', 'text').execute(),
  statements(
    `create table tokens (
      tenant text not null,
      source text not null,
      wrapped_key bytea not null,
      sealed_value bytea not null,
      expires_at text not null,
      primary key (tenant, source))`,
    `create table locks (
      tenant text not null, name text not null, owner text not null, expires_at text not null, primary key (tenant, name))`,
    `create table signing_keys (
      tenant text not null, purpose text not null, wrapped_key bytea not null, primary key (tenant, purpose))`,
    `create table decoy_keys (tenant text primary key, private_key text not null)`,
  ),
  statements('alter table certificate_authorities add column generation integer not null default 0'),
  statements(
    `create table overlays (tenant text primary key, revision integer not null, guardrails text)`,
    `create table grants (id text primary key, tenant text not null, body text not null, expires_at text not null)`,
    `create table revocations (
      tenant text not null, sandbox text not null, reason text not null, primary key (tenant, sandbox))`,
    `create table usage (
      tenant text not null,
      key text not null,
      used double precision not null,
      since double precision not null,
      primary key (tenant, key))`,
    `create table approvals (
      id text primary key,
      tenant text not null,
      sandbox text not null,
      fingerprint text not null,
      question text not null,
      state text not null,
      actor text,
      note text,
      created_at text not null,
      expires_at text not null)`,
  ),
  statements(
    `alter table audit_chains add column number integer`,
    `alter table audit_chains add column checkpoint text`,
    `alter table audit_chains add column shipped_bytes bigint not null default 0`,
    `create unique index audit_chains_number on audit_chains (number)`,
  ),
  statements(
    `alter table audit_chains add column writer text`,
    `alter table audit_chains add column archive text not null default 'open'`,
    `alter table audit_chains add column archived_bytes bigint not null default 0`,
    `alter table audit_chains add column archived_checkpoint text`,
    `create index audit_chains_writer on audit_chains (writer, archive)`,
    `create table audit_segments (
      chain text not null, end_byte bigint not null, name text not null, primary key (chain, end_byte))`,
    `create table discarded_objects (name text primary key, due text not null)`,
    `create index discarded_objects_due on discarded_objects (due)`,
  ),
  statements(
    `alter table audit_chains add column is_spare integer not null default 0`,
    `create index audit_chains_spare on audit_chains (is_spare)`,
  ),
  statements(
    `create table retired_secrets (
      tenant text not null,
      name text not null,
      key_id text not null,
      binding text not null,
      wrapped_key bytea not null,
      sealed_value bytea not null,
      expires_at text not null,
      primary key (tenant, name, key_id))`,
  ),
  // An older copy of these tables would bring back a rotated secret, a looser policy, a revoked sandbox or a spent
  // budget.
  countChanges('tenant_keys', 'secrets', 'policies', 'overlays', 'signing_keys', 'usage', 'approvals'),
  statements(
    `create table tenants (tenant text primary key, settings text not null, removed_at text)`,
    `create index revocations_sandbox on revocations (sandbox)`,
    `alter table audit_chains add column metered_bytes bigint not null default 0`,
  ),
  countChanges('tenants'),
  statements(
    `alter table secrets add column subject text not null default ''`,
    `alter table secrets add column sealed_consent bytea`,
    `alter table secrets add column account text`,
    `alter table secrets add column lapse text`,
    `alter table secrets add column announce_at text`,
    `alter table secrets add column spent_by text`,
    `create index secrets_subject on secrets (tenant, subject, name)`,
    `create index secrets_placeholder on secrets (tenant, placeholder)`,
    `create index secrets_lapsed on secrets (tenant, subject, name) where lapse is not null`,
    `create index secrets_announce on secrets (announce_at) where announce_at is not null`,
    `alter table tokens add column subject text not null default ''`,
    `create index tokens_subject on tokens (tenant, subject)`,
    `create index tokens_expiry on tokens (expires_at)`,
    `create index retired_secrets_expiry on retired_secrets (expires_at)`,
    `create table pending_consents (
      id text primary key,
      tenant text not null,
      subject text not null,
      wrapped_key bytea not null,
      sealed_value bytea not null,
      is_spent integer not null default 0,
      interval_seconds integer not null,
      poll_at text not null,
      expires_at text not null)`,
    `create index pending_consents_subject on pending_consents (tenant, subject, expires_at)`,
    `create index pending_consents_expiry on pending_consents (expires_at)`,
  ),
  statements(
    `alter table approvals add column held_until text`,
    `alter table approvals add column is_held_write integer not null default 0`,
    `alter table approvals add column is_delivered integer not null default 0`,
    `create index approvals_asker on approvals (tenant, state, sandbox)`,
    `create table workload_taints (
      tenant text not null,
      workload text not null,
      name text not null,
      since double precision not null,
      expires_at double precision not null,
      primary key (tenant, workload, name))`,
  ),
  countChanges('workload_taints'),
];

export function openBrokerStore(database: Database): Promise<BrokerStore> {
  return migrate<Tables>(database, 'broker', MIGRATIONS);
}
