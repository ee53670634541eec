import { type Migration, statements } from '../../core/database.ts';

/** Plain SQL that SQLite and PostgreSQL both take. */
export const MIGRATIONS: Migration[] = [
  statements(
    `create table snapshots (id text primary key, tenant text not null, created_at text not null)`,
    `create table snapshot_layers (
      tenant text not null,
      snapshot text not null references snapshots on delete cascade,
      layer text not null,
      primary key (snapshot, layer))`,
    `create index snapshot_layers_layer on snapshot_layers (layer)`,
    `create table sandboxes (
      id text primary key,
      tenant text not null,
      node text not null,
      epoch integer not null,
      state text not null,
      created_at text not null,
      created_by text not null,
      ephemeral integer not null,
      parent text,
      machine text,
      snapshot text references snapshots,
      notice text,
      policy_name text not null,
      policy_text text,
      template text not null,
      max_processes integer not null,
      idle_seconds integer,
      expires_at text,
      checkpoint_seconds integer,
      keep_checkpoints integer not null)`,
    `create index sandboxes_snapshot on sandboxes (snapshot)`,
    `create table checkpoints (
      id text primary key,
      tenant text not null,
      sandbox text not null references sandboxes on delete cascade,
      snapshot text not null references snapshots,
      name text,
      kind text not null,
      created_at text not null,
      unique (sandbox, name))`,
    `create index checkpoints_snapshot on checkpoints (snapshot)`,
    `create table ports (
      tenant text not null,
      sandbox text not null references sandboxes on delete cascade,
      port integer not null,
      listen_host text not null,
      listen_port integer not null,
      token_hash text not null,
      primary key (sandbox, port))`,
  ),
  statements(
    `alter table sandboxes add column ancestors text not null default '[]'`,
    `alter table sandboxes add column narrowing text not null default '[]'`,
  ),
];
