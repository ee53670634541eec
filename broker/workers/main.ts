// The entry point of a worker. Every import is static, since in its jail it can read no file.
import { setFlagsFromString } from 'node:v8';
import { createSecureContext } from 'node:tls';
import type { Channel } from '../../core/ipc-channel.ts';
import { checkPrivateApis } from '../proxy/private-apis-check.ts';
import { report, serveParent } from './jail/child.ts';
import type { ParentCalls, WorkerCalls } from './protocol.ts';
import { Worker } from './worker.ts';

// V8 counts a download's spent buffers against the heap's limit until its next scavenge. With its usual headroom over a
// heap this small, it collects the whole heap fifteen times a second, which halves the download's speed.
setFlagsFromString('--heap-growing-percent=200');

// A failure ends the worker before it is given any socket.
await checkPrivateApis();
// Node reads the trusted roots for its first context.
createSecureContext();

let worker: Worker;

const parent: Channel<ParentCalls, WorkerCalls> = serveParent<ParentCalls, WorkerCalls>(
  {
    start: (settings, files) => void (worker = new Worker(settings, files, parent, report)),
    attach: (assignment, sockets) => worker.attach(assignment, sockets),
    setPolicy: ({ sandbox, policy }) => worker.setPolicy(sandbox, policy),
    detach: (sandbox) => worker.detach(sandbox),
    drain: (sandbox) => worker.drain(sandbox),
    hangUp: (sandbox) => worker.hangUp(sandbox),
    isBusy: (sandbox) => worker.isBusy(sandbox),
    serveUntil: (time) => worker.fencing.set(time),
    auditStatus: () => worker.audit.status(),
    rotateAudit: (chain, files) => worker.audit.rotate(chain, files),
    finish: () => worker.close(),
    takeCounters: () => worker.counters.take(),
  },
  () => worker?.close(),
);
