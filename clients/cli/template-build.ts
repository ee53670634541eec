import type { BuildLine, BuildRequest } from '../../orchestrator/frontends/rest/schemas.ts';
import { followBuild } from '../sdk/templates.ts';
import type { CallOptions, Transport } from '../sdk/transport.ts';
import { LineBuffer } from './line-buffer.ts';
import { progress } from './output.ts';

/** Builds a template, and shows its steps and their output on stderr. */
export function buildTemplate(daemon: Transport, json: BuildRequest): Promise<void> {
  return showBuild(daemon, '/v1/templates', { json });
}

export async function showBuild(daemon: Transport, path: string, request: CallOptions): Promise<void> {
  const output = new LineBuffer((line) => progress(`  ${line}`));
  try {
    await followBuild(daemon.lines<BuildLine>('POST', path, request), ({ type, text }) => {
      if (type === 'output') return output.add(text);
      output.flush();
      progress(text);
    });
  } finally {
    output.flush();
  }
}
