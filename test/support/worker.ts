// What the kernel knows of the worker of an `outkey broker`.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { childrenOf } from './broker.ts';

export const workerOf = (broker) => childrenOf(broker.process.pid)[0];

export const descriptorsOf = (broker) => readdirSync(`/proc/${workerOf(broker)}/fd`).length;

/** By how many bytes its resident memory, at the most, stood above where it began. */
export async function growthDuring(broker, work) {
  const folder = `/proc/${workerOf(broker)}`;
  const peak = () => 1024 * readFileSync(`${folder}/status`, 'utf8').match(/^VmHWM:\s*(\d+)/m)[1];
  // This sets the peak back to the present size.
  writeFileSync(`${folder}/clear_refs`, '5');
  const before = peak();
  await work();
  return peak() - before;
}
