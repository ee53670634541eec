// What a caller asks of a build.
import type { BuiltIn } from '../../guest-image/roots.ts';
import type { ArchiveEntry } from '../runtime/guest/archive.ts';
import type { Resources } from '../runtime/runtime.ts';
import type { TemplateRecord } from '../store/schema.ts';
import type { Login } from '../templates/oci/import.ts';
import type { Planner } from '../templates/plan.ts';
import type { CreateOptions } from './settings.ts';
import type { Steps } from './template-steps.ts';

export interface Recipe extends Steps, Partial<Resources>, Pick<CreateOptions, 'policy'> {
  name: string;
  /** A build starts from a built-in template, by default the base, or else from an image. */
  template?: BuiltIn | undefined;
  image?: string | undefined;
  authFile?: string | undefined;
  unpackMiB: number;
  env: Record<string, string>;
  timeoutSeconds: number;
  /** Its steps run before the set-up commands. */
  planner?: Planner | undefined;
  /** These are the files that the planned steps may copy. */
  context?: AsyncIterable<ArchiveEntry> | undefined;
}

/** An operator may give this much. It names no file of the host, and no policy but an applied one. */
export interface PrivateRecipe extends Omit<
  Recipe,
  keyof Steps | 'authFile' | 'env' | 'planner' | 'policy' | 'template'
> {
  policy: string | undefined;
  planner: Planner;
  login?: Login | undefined;
  /** The build starts from this template, built in or not. */
  parent?: string | undefined;
}

/** A build of either kind. A private one has an owner. */
export interface Order extends Recipe, Pick<PrivateRecipe, 'login'>, Pick<TemplateRecord, 'owner'> {
  /** The build starts from this built template. */
  parent?: Pick<TemplateRecord, 'id' | 'taints'> | undefined;
}
