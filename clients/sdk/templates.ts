import type { Readable } from 'node:stream';
import { OutkeyError } from '../../core/errors.ts';
import type { BuildLine, BuildRequest, TemplateView } from '../../orchestrator/frontends/rest/schemas.ts';
import { type Cancellable, Resource } from './connection.ts';
import { route } from './transport.ts';

export type BuildProgress = Exclude<BuildLine, { type: 'built' }>;

export interface BuildOptions extends Cancellable {
  onProgress?: ((line: BuildProgress) => void) | undefined;
}

export class Templates extends Resource {
  /** Cancelling ends the build, and the name keeps what it had. */
  build({ signal, onProgress, ...json }: BuildRequest & BuildOptions): Promise<TemplateView> {
    return followBuild(this.connection.lines('POST', '/v1/templates', { json, signal }), onProgress);
  }

  /** `bytes` is a tar archive of `recipe.json` and `context/`, as docs/api.md describes it. */
  buildFromDockerfile(bytes: Readable, { signal, onProgress }: BuildOptions = {}): Promise<TemplateView> {
    return followBuild(this.connection.lines('POST', '/v1/templates/from-dockerfile', { bytes, signal }), onProgress);
  }

  async list(options?: Cancellable): Promise<TemplateView[]> {
    return (await this.connection.get<{ templates: TemplateView[] }>('/v1/templates', options)).templates;
  }

  /** The host's owner lets every tenant start from a template, or with `shared: false` stops that. */
  share(name: string, { shared = true, ...options }: Cancellable & { shared?: boolean } = {}): Promise<void> {
    return this.connection.send('PUT', route`/v1/templates/${name}/shared`, { shared }, options);
  }

  remove(name: string, options?: Cancellable): Promise<void> {
    return this.connection.send('DELETE', route`/v1/templates/${name}`, undefined, options);
  }
}

export async function followBuild(
  lines: AsyncIterable<BuildLine>,
  onProgress: BuildOptions['onProgress'],
): Promise<TemplateView> {
  for await (const line of lines) {
    if (line.type === 'built') return line.template;
    onProgress?.(line);
  }
  throw new OutkeyError('unavailable', 'The build ended without a template.', 'See daemon.log in the data directory.');
}
