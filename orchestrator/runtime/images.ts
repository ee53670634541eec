// The built-in templates' images, in the cache that installations share.
import type { Logger } from 'pino';
import { messageOf, OutkeyError } from '../../core/errors.ts';
import { buildImage } from '../../guest-image/build.ts';
import { type GuestImage, locateImage, missingParts, requireBuilt } from '../../guest-image/image.ts';
import { BUILT_IN_TEMPLATES, type BuiltIn } from '../../guest-image/roots.ts';
import { missingPackages } from '../host/requirements.ts';

/** The daemon's other variables may hold the credentials of the KMS. */
const FOR_PACKAGE_MANAGERS =
  /^(\w+_proxy|npm_config_\w+|APT_CONFIG|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|OUTKEY_DEBIAN_MIRROR)$/i;

export class Images {
  readonly #cache: string;
  readonly #log: Pick<Logger, 'info'>;
  /** These are located once, since an upgrade changes the files that name them. */
  readonly #located: Record<BuiltIn, GuestImage>;
  readonly #closing = new AbortController();

  constructor(cache: string, log: Pick<Logger, 'info'>) {
    this.#cache = cache;
    this.#log = log;
    const located = BUILT_IN_TEMPLATES.map((name) => [name, locateImage(cache, name)]);
    this.#located = Object.fromEntries(located) as Record<BuiltIn, GuestImage>;
  }

  get(name: BuiltIn): GuestImage {
    return this.#located[name];
  }

  /** `outkey setup` builds the base image, and the others are built here. */
  async ensure(name: BuiltIn): Promise<void> {
    if (missingParts(this.get(name)).length === 0) return;
    requireBuilt(this.get('base'));
    const fix = `Run \`outkey setup ${name}\` on the daemon's host, which shows each step.`;
    const missing = missingPackages('build');
    if (missing.length > 0)
      throw new OutkeyError('not_set_up', `Building the template "${name}" needs ${missing.join(', ')}.`, fix);
    if (locateImage(this.#cache, name).id !== this.get(name).id)
      throw new OutkeyError(
        'conflict',
        'Outkey was upgraded while its daemon ran.',
        'Run `outkey restart`, and try again.',
      );

    const env = Object.fromEntries(Object.entries(process.env).filter(([key]) => FOR_PACKAGE_MANAGERS.test(key)));
    let step = 'its start';
    const report = (line: string): void => this.#log.info({ template: name }, (step = line.trim()));
    await buildImage(this.#cache, name, { env, report, signal: this.#closing.signal }).catch((cause: unknown) => {
      const message = `The template "${name}" could not be built. Its last step was "${step}". ${messageOf(cause)}`;
      throw new OutkeyError('host_failure', message, fix, { cause });
    });
  }

  /** Ends any build. */
  close(): void {
    this.#closing.abort();
  }
}
