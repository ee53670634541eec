// What the pool and its workers ask of each other.
import type { Socket as DatagramSocket } from 'node:dgram';
import type { Server } from 'node:net';
import type { BrokerLimits, UpstreamConfig } from '../../core/config.ts';
import type { Subject } from '../audit/record.ts';
import type { SecretInfo } from '../authority/secrets.ts';
import type { Policy } from '../policy/model.ts';
import type { Identity } from '../tls/certificates.ts';

export interface WorkerSettings {
  readonly auditFolder: string;
  readonly auditChain: string;
  readonly upstream: UpstreamConfig;
  readonly limits: BrokerLimits;
}

export interface Assignment extends Subject {
  readonly policy: Policy;
  readonly proxyToken: string | undefined;
}

export type WorkerCalls = {
  /** Returns once the worker has given up its privileges. */
  start(settings: WorkerSettings): void;
  attach(assignment: Assignment, listener: Server): void;
  serveDns(sandbox: string, socket: DatagramSocket): void;
  setPolicy(change: { sandbox: string; policy: Policy }): void;
  detach(sandbox: string): void;
};

export type ParentCalls = {
  /** The worker has loaded its code and is listening. */
  loaded(nothing: null): void;
  lease(wanted: { sandbox: string; secret: string }): (SecretInfo & { value: string }) | undefined;
  placeholders(sandbox: string): string[];
  issuer(tenant: string): Identity;
};
