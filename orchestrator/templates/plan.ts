// What a build does to its guest before the set-up commands. Nothing here knows the syntax that a plan came from.
import { OutkeyError } from '../../core/errors.ts';
import type { BuildContext, ContextFile } from './context.ts';

/** Commands without a folder of their own start in the one that this variable names. */
export const WORKDIR_VARIABLE = 'OUTKEY_WORKDIR';

/** These come from the configuration of the image that a build starts from. */
export interface ImageSettings {
  environment: Record<string, string>;
  user?: string | undefined;
  workdir?: string | undefined;
  entrypoint?: readonly string[] | undefined;
  shell?: readonly string[] | undefined;
  /** The image has instructions that it wants each build on top of it to run. */
  hasTriggers?: boolean;
}

export interface PlannedCommand {
  command: readonly string[];
  /** This is `USER` or `USER:GROUP`, each a name or a number. So is an `owner`. */
  user: string;
  cwd: string;
  /** These win over Outkey's own variables, as those of an `environment` action do not. */
  env: Record<string, string>;
}

export interface Copy {
  /** A folder stands for its contents. */
  sources: readonly { name: string; file: ContextFile }[];
  /** This path is absolute. It ends with a slash if it must be a folder. */
  destination: string;
  owner: string;
  /** This replaces the mode of every file and folder. */
  mode?: number | undefined;
}

export type Action =
  | ({ kind: 'run' } & PlannedCommand)
  | ({ kind: 'copy' } & Copy)
  | { kind: 'mkdir'; path: string; owner: string }
  | { kind: 'remove'; path: string }
  /** The variables replace those of the last such action, for all later commands and for the template. */
  | { kind: 'environment'; variables: Record<string, string> };

export interface PlannedStep {
  /** Errors name the step by this, such as `Dockerfile:12`. */
  origin: string;
  /** A step without a title is not announced. */
  title?: string;
  actions: readonly Action[];
}

export interface Plan {
  steps: readonly PlannedStep[];
  /** The steps leave their files for this user to work on. */
  user?: string;
  start?: (PlannedCommand & { origin: string }) | undefined;
  /** This command is repeated until it succeeds. */
  ready?: PlannedCommand | undefined;
}

/** A plan can be made only once the image is known, since it may refer to the image's variables. */
export interface Planner {
  /** This names the step that chose the image, if one did. */
  imageOrigin?: string | undefined;
  /** The steps expect the account `user`, which is otherwise added to an image after them. */
  needsUser?: boolean;
  plan(image: ImageSettings, context: BuildContext): Plan;
}

/** Puts a step's origin before an error's message. */
export function locate(origin: string | undefined, cause: unknown): unknown {
  if (origin === undefined || !(cause instanceof OutkeyError)) return cause;
  return new OutkeyError(cause.code, `${origin}: ${cause.message}`, cause.fix, { cause });
}

/** Runs `work`, and names `origin` in its errors. */
export function at<T>(origin: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw locate(origin, error);
  }
}
