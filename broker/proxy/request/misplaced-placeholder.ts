import type { Finding } from '../../audit/record.ts';
import { authorizationKeys } from '../../http/authorization.ts';
import { credentialsFor } from '../../policy/decide.ts';
import type { Request } from '../../policy/model.ts';
import type { SandboxContext } from '../context.ts';

const KEY_HEADER = /auth|key|token|secret|cookie|^sec-websocket-protocol$/;

/**
 * A placeholder that is offered as a key to a host that is not its own shows a misconfigured client, or an attempt at
 * theft.
 */
export async function misplacedPlaceholder(
  { leases, inForce }: SandboxContext,
  request: Request,
): Promise<Finding[] | undefined> {
  const bound = credentialsFor(inForce.current, request.host);
  const others = inForce.current.credentials.filter(({ secret }) => !bound.some((each) => each.secret === secret));
  if (others.length === 0) return undefined;
  const slots = request.headers.filter(({ name }) => KEY_HEADER.test(name)).map(({ value }) => value);
  if (request.query)
    slots.push(
      ...[...new URLSearchParams(request.query)].flatMap(([name, value]) =>
        KEY_HEADER.test(name.toLowerCase()) ? value : [],
      ),
    );
  if (slots.length === 0) return undefined;
  const placeholders = await leases.placeholders().catch((): Record<string, string> => ({}));
  const offered = [...slots, ...authorizationKeys(request, []).flat()].join('\n');
  return others.some(({ secret }) => offered.includes(placeholders[secret] ?? '\0'))
    ? ['misplaced_placeholder']
    : undefined;
}
