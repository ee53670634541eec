// Figures for Prometheus. No label holds anything that a guest chose.
import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { BrokerPool } from '../../broker/workers/pool.ts';
import { bareHost } from '../../core/endpoint.ts';
import { codeOf, invalidConfig } from '../../core/errors.ts';
import type { Needs } from '../sandbox/deps.ts';
import { STATES } from '../store/states.ts';
import { MEASURES } from '../store/usage.ts';
import type { Meter } from '../teams/meter.ts';

type Deps = Needs<'registry' | 'vms'> & { broker: Pick<BrokerPool, 'takeCounters'>; meter: Meter };

export class Metrics {
  readonly #registry = new Registry();
  readonly #deps: Deps;
  readonly #gauges;
  readonly #counters;
  readonly #calls: Histogram<'route' | 'status'>;
  #hasDefaults = false;

  constructor(deps: Deps) {
    this.#deps = deps;
    const named = (
      name: string,
      help: string,
      ...labelNames: string[]
    ): { name: string; help: string; labelNames: string[]; registers: Registry[] } => ({
      name: `outkey_${name}`,
      help,
      labelNames,
      registers: [this.#registry],
    });
    this.#gauges = {
      sandboxes: new Gauge(named('sandboxes', 'Sandboxes, by state.', 'state')),
      warm: new Gauge(named('warm_machines', 'Restored VMs that wait in the pool.')),
      disk: new Gauge(named('disk_free_bytes', "Free space on the data directory's file system.")),
      workers: new Gauge(named('broker_workers', 'Broker workers that answer.')),
    };
    this.#counters = {
      requests: new Counter(
        named('requests_total', 'Brokered requests and connections: "ok", or their error.', 'outcome'),
      ),
      bytes: new Counter(named('brokered_bytes_total', 'Bytes of bodies and streams.', 'direction')),
      findings: new Counter(named('findings_total', 'Findings, by kind.', 'finding')),
    };
    const byTenant = {
      sandboxSeconds: new Counter(named('tenant_sandbox_seconds_total', 'How long sandboxes ran here.', 'tenant')),
      cpuSeconds: new Counter(named('tenant_cpu_seconds_total', "The host's CPU time that they had.", 'tenant')),
      requests: new Counter(named('tenant_requests_total', 'Requests that were brokered here.', 'tenant')),
    };
    deps.meter.on('charged', (charges) => {
      for (const charge of charges) for (const name of MEASURES) byTenant[name].labels(charge.tenant).inc(charge[name]);
    });
    this.#calls = new Histogram({
      ...named('api_seconds', 'How long API calls took.', 'route', 'status'),
      buckets: [0.005, 0.025, 0.1, 0.5, 2.5, 10, 60],
    });
  }

  observeCall(route: string, status: number, seconds: number): void {
    this.#calls.observe({ route, status }, seconds);
  }

  async render(): Promise<{ type: string; text: string }> {
    // These sample the event loop all the time, which a daemon that nobody scrapes can do without.
    if (!this.#hasDefaults) collectDefaultMetrics({ register: this.#registry, eventLoopMonitoringPrecision: 100 });
    this.#hasDefaults = true;
    const { broker, registry, vms } = this.#deps;
    const all = registry.all();
    for (const state of STATES)
      this.#gauges.sandboxes.set({ state }, all.filter(({ record }) => record.state === state).length);
    this.#gauges.warm.set(vms.pool.ready);
    this.#gauges.disk.set(vms.capacity.freeDiskBytes);
    const workers = await broker.takeCounters();
    this.#gauges.workers.set(workers.length);
    for (const counts of workers) {
      for (const name of ['requests', 'bytes', 'findings'] as const) {
        for (const [label, count] of Object.entries(counts[name])) this.#counters[name].labels(label).inc(count);
      }
    }
    return { type: this.#registry.contentType, text: await this.#registry.metrics() };
  }

  /** Prometheus cannot scrape a Unix socket. This listener has no other route, and asks for no token. */
  async listen({ host, port }: { host: string; port: number | undefined }): Promise<Server> {
    const server = createServer(({ url }, response) => {
      if (url === '/healthz') return void response.end('ok\n');
      if (url !== '/metrics') return void response.writeHead(404).end();
      this.render().then(
        ({ type, text }) => response.writeHead(200, { 'content-type': type }).end(text),
        () => response.writeHead(500).end(),
      );
    });
    await once(server.listen(port, bareHost({ host })), 'listening').catch((cause: unknown) => {
      throw invalidConfig(
        `Cannot listen on ${host}:${port} (${codeOf(cause)}).`,
        'Change metrics.listen in config.yaml.',
        { cause },
      );
    });
    return server;
  }
}
