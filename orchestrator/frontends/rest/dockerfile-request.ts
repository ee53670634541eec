// A Dockerfile's build comes as one tar archive. Its recipe is first, so a bad one is refused before the files are sent.
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { invalidInput, OutkeyError } from '../../../core/errors.ts';
import { parseJson } from '../../../core/text.ts';
import { readArchive } from '../../runtime/guest/archive.ts';
import type { Recipe } from '../../sandbox/template-recipe.ts';
import { planDockerfile } from '../../templates/dockerfile/interpret.ts';
import { readDockerfile } from '../../templates/dockerfile/read.ts';
import type { Planner } from '../../templates/plan.ts';
import { RECIPE_ENTRY } from '../../templates/spool.ts';
import { MAX_BODY_BYTES } from '../http/api.ts';
import { dockerfileRecipe } from './schemas.ts';

const FIX = 'See docs/api.md for what the route takes.';

/** The rest of the body is left for the build to read, as the recipe's `context`. */
export async function receiveDockerfileBuild(body: AsyncIterable<Buffer>): Promise<Recipe> {
  const entries = readArchive(body);
  const { value: first } = await entries.next();
  if (first?.header.name !== RECIPE_ENTRY) throw invalidInput(`The archive does not start with ${RECIPE_ENTRY}.`, FIX);
  if ((first.header.size ?? 0) > MAX_BODY_BYTES)
    throw new OutkeyError('too_large', `${RECIPE_ENTRY} holds at most ${MAX_BODY_BYTES} bytes.`, FIX);
  const { data, error } = dockerfileRecipe.safeParse(parseJson(String(await buffer(Readable.from(first.content)))));
  if (error) {
    const problems = error.issues
      .slice(0, 3)
      .map(({ path, message }) => `${path.join('/') || RECIPE_ENTRY}: ${message}`);
    throw invalidInput(`${problems.join('; ').slice(0, 1000)}.`, FIX);
  }

  const { dockerfile: source, ...recipe } = data;
  const dockerfile = readDockerfile(source, recipe.image);
  const planner: Planner = {
    imageOrigin: recipe.image === undefined ? dockerfile.origin : undefined,
    plan: (image, context) => planDockerfile(dockerfile, image, context),
  };
  return { ...recipe, image: dockerfile.image, planner, context: entries };
}
