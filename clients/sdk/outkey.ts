import type { CreateRequest, SandboxView } from '../../orchestrator/frontends/rest/schemas.ts';
import type { TreeView } from '../../orchestrator/frontends/rest/tree.ts';
import { Approvals, Guardrails, Policies, Secrets, Tokens } from './admin.ts';
import { Audit } from './audit.ts';
import { type Cancellable, Connection, type ConnectOptions } from './connection.ts';
import { Host, Nodes, Tenants } from './host.ts';
import { Sandbox } from './sandbox.ts';
import { Consents, Subjects } from './subjects.ts';
import { Templates } from './templates.ts';
import { ConnectionLost, queryOf, route } from './transport.ts';
import { Usage } from './usage.ts';
import { printable } from '../../core/text.ts';

export interface CreateOptions extends CreateRequest {
  /** This folder's git repository is copied into the guest, with its uncommitted work. */
  repo?: string | undefined;
  /** Hears of what the copy lacks, such as submodules. The default is a process warning. */
  onNotice?: ((notice: string) => void) | undefined;
}

/** A sandbox must match all that is given. */
export interface ListOptions extends Cancellable {
  labels?: Record<string, string> | undefined;
  state?: SandboxView['state'] | undefined;
  subject?: string | undefined;
}

/**
 * A client of one daemon. Every failure is an `OutkeyError`, or the reason of the signal that cancelled the call.
 *
 * @example
 * await using sandbox = await new Outkey().create({ policy: 'agent' });
 * const { stdout } = await sandbox.exec('curl -s https://api.example.com/v1/me');
 */
export class Outkey {
  readonly secrets: Secrets;
  readonly subjects: Subjects;
  readonly consents: Consents;
  readonly policies: Policies;
  readonly guardrails: Guardrails;
  readonly approvals: Approvals;
  readonly tokens: Tokens;
  readonly templates: Templates;
  readonly audit: Audit;
  readonly usage: Usage;
  readonly tenants: Tenants;
  readonly host: Host;
  readonly nodes: Nodes;
  readonly #connection: Connection;

  constructor(options: ConnectOptions = {}) {
    const connection = (this.#connection = new Connection(options));
    this.secrets = new Secrets(connection);
    this.subjects = new Subjects(connection);
    this.consents = new Consents(connection);
    this.policies = new Policies(connection);
    this.guardrails = new Guardrails(connection);
    this.approvals = new Approvals(connection);
    this.tokens = new Tokens(connection);
    this.templates = new Templates(connection);
    this.audit = new Audit(connection);
    this.usage = new Usage(connection);
    this.tenants = new Tenants(connection);
    this.host = new Host(connection);
    this.nodes = new Nodes(connection);
  }

  /** A create that is cancelled may still finish, so give such a sandbox a `lifetimeSeconds`. */
  async create({ signal, repo, onNotice = warn, ...settings }: CreateOptions & Cancellable = {}): Promise<Sandbox> {
    const connection = this.#connection;
    const create = (): Promise<SandboxView> => connection.post('/v1/sandboxes', settings, { signal });
    if (repo === undefined) return new Sandbox(connection, await create());
    // This call starts the local daemon, which packing needs for its scan.
    await connection.get('/healthz', { signal });
    const { createWithRepository } = await import('./repository/send.ts');
    const source = { folder: repo, subject: settings.subject, notify: onNotice };
    const created = await createWithRepository(connection.transport, source, create);
    return new Sandbox(connection, created);
  }

  /** Makes a sandbox that lasts until `use` settles. The daemon removes it even if this process is killed. */
  async run<Result>(
    { signal, ...json }: CreateRequest & Cancellable,
    use: (sandbox: Sandbox) => Promise<Result>,
  ): Promise<Result> {
    for await (const info of this.#connection.lines<SandboxView>('POST', '/v1/runs', { json, signal }))
      return await use(new Sandbox(this.#connection, info));
    throw new ConnectionLost('The daemon went away before the sandbox had started.', 'Try again.');
  }

  /** Finds a sandbox by its id, its name, or a prefix of its id. */
  async get(id: string, options?: Cancellable): Promise<Sandbox> {
    return new Sandbox(this.#connection, await this.#connection.get<SandboxView>(route`/v1/sandboxes/${id}`, options));
  }

  /** Lists sandboxes, oldest first. */
  async *list({ signal, labels, ...selection }: ListOptions = {}): AsyncGenerator<Sandbox, void> {
    type Page = { sandboxes: SandboxView[]; next: string | null };
    for await (const page of this.#connection.pages<Page>('/v1/sandboxes', { ...selection, label: labels }, { signal }))
      yield* page.sandboxes.map((info) => new Sandbox(this.#connection, info));
  }

  /** Lists sandboxes under their ancestors, as `outkey ls --tree` does. */
  tree({ signal, labels, ...selection }: ListOptions & { search?: string; family?: string } = {}): Promise<TreeView> {
    return this.#connection.get(`/v1/sandbox-tree?${queryOf({ ...selection, label: labels })}`, { signal });
  }
}

function warn(notice: string): void {
  process.emitWarning(`Outkey: ${printable(notice)}`);
}
