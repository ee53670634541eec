// The rules that would allow one logged request and no more. A guest wrote the request, so only plain text is taken over.
import { METHODS } from 'node:http';
import { globMatches } from '../../core/glob.ts';
import type { Target } from '../http/message.ts';
import { pathVariantsOf, segmentsOf } from '../http/path-variants.ts';
import { canonicalHost, urlOf } from '../net/host.ts';
import { candidatesAmong, restricts } from '../policy/candidates.ts';
import { namesOperation } from '../policy/conditions.ts';
import { matchesAllButPath, pathMatches } from '../policy/match.ts';
import type { Policy, Rule } from '../policy/model.ts';
import { MCP_SETUP_METHODS, TOOL_CALL, TOOL_LIST } from '../policy/operations/mcp.ts';
import type { Operation } from '../policy/operations/operation.ts';
import { ruleSchema, verdictOf } from '../policy/rule-schema.ts';
import { coversUrl } from './covers.ts';
import type { Logged } from './logged.ts';
import { isProtocolSetup } from './normalized-rules.ts';

/** A plain path has no wildcard, quote, space or anything that ends a path. */
const PLAIN_PATH = /^\/[\w\-.~!$&()+,;=:@%/]{0,512}$/;
const PLAIN_NAME = /^\w[\w./@+-]*$/;

/** One method or one operation at one URL. */
export interface ObservedRequest {
  readonly verdict: 'allow' | 'ask';
  readonly url: string;
  /** A git rule has no method. */
  readonly method: string | undefined;
  /** The query with its "?", from a rule that had one in its URL. */
  readonly query: string;
  readonly operation: { readonly key: string; readonly item: string } | undefined;
  /** The credential, conditions, permits, limits and taints of the rule that it narrows. */
  readonly keeps: Rule['written'];
}

/**
 * Returns undefined if no narrow rule fits. With `base`, each of its rules that the request needed is narrowed to the
 * request.
 */
export function observedRequestsOf(logged: Logged, base: Policy | undefined): ObservedRequest[] | undefined {
  const { target, operations, verdict } = logged;
  const pathVariants = pathVariantsOf(target.path)?.map(segmentsOf);
  if (!operations || !pathVariants || !isPlain(target)) return undefined;
  const candidates = verdict === 'deny' ? [] : candidatesAmong(base?.rules ?? [], target, pathVariants);
  const observedRequests = (operations.length > 0 ? operations : [undefined]).flatMap((operation) => {
    const baseRules = candidates.filter(
      (rule) =>
        rule.whenTainted.length === 0 &&
        (rule.verdict === 'ask' ||
          rule.taints.length > 0 ||
          (rule.verdict === 'allow' && pathMatches(rule.pattern.path, pathVariants[0] ?? []))) &&
        namesOperation(rule, operation, rule.verdict === 'ask' ? 'loose' : 'strict'),
    );
    // The refs come with the request after this one.
    if (operation?.protocol === 'git' && operation.text === 'push') return verdict === 'deny' ? [undefined] : [];
    const hasKey = baseRules.some(({ credential }) => credential?.secret === logged.entry.secret);
    const needed = baseRules.filter((rule) => !hasKey || !isBare(rule));
    return (needed.length > 0 ? needed : [undefined]).map((baseRule) => narrow(logged, operation, baseRule, base));
  });
  if (!observedRequests.every((each) => each !== undefined)) return undefined;
  if (target.scheme !== 'postgres') return observedRequests;
  // A session's rules load only beside one with a login. That comes first, so that a full draft cuts it last.
  const logins = observedRequests.filter(({ keeps }) => keeps.credential !== undefined);
  return logins.length > 0 ? [...new Set([...logins, ...observedRequests])] : undefined;
}

export function writtenOf(
  first: ObservedRequest,
  methods: readonly string[],
  items: readonly string[],
): Rule['written'] {
  const { verdict, url, query, operation, keeps } = first;
  return {
    [verdict]: `${methods.join()} ${url}${query}`.trim(),
    ...(operation && { [operation.key]: items }),
    ...keeps,
  };
}

/** A bare rule adds nothing to a rule that has the credential. */
function isBare(rule: Rule): boolean {
  return !restricts(rule) && !rule.credential && rule.permits.length === 0 && !rule.effect;
}

function isPlain({ method, scheme, host, path }: Target): boolean {
  return (scheme === 'postgres' || METHODS.includes(method)) && canonicalHost(host) === host && PLAIN_PATH.test(path);
}

function narrow(logged: Logged, operation?: Operation, baseRule?: Rule, base?: Policy): ObservedRequest | undefined {
  const { target, entry } = logged;
  const isHandshake =
    operation?.protocol === 'mcp' && MCP_SETUP_METHODS.some((glob) => globMatches(glob, operation.text));
  const written = baseRule ? verdictOf(baseRule.written) : { verdict: logged.verdict, text: '' };
  const isOutright = baseRule && isHandshake && isProtocolSetup(baseRule);
  const { credential, query, headers, body, arguments: given, permit, rate, budget } = baseRule?.written ?? {};
  const { taint, record, effect, exposes } = baseRule?.written ?? {};
  const isShown = baseRule?.credential !== undefined && baseRule.credential.secret === entry.secret;
  const keeps = {
    credential: isShown ? credential : undefined,
    query,
    headers,
    permit,
    websocket: target.isWebSocket || undefined,
    taint,
    exposes,
    ...(!isOutright && { body, arguments: given, rate, budget, record, effect }),
  };
  const plain: ObservedRequest = {
    verdict: written.verdict === 'ask' && !isOutright ? 'ask' : 'allow',
    url: urlOf(target),
    method: target.method,
    query: /\?.*/s.exec(written.text)?.[0] ?? '',
    operation: undefined,
    keeps: Object.fromEntries(Object.entries(keeps).filter(([, value]) => value !== undefined)),
  };
  const named = operation && withOperation(plain, isHandshake ? { ...operation, text: TOOL_LIST } : operation);
  const mayBePlain = !operation || (named && baseRule && !baseRule.operations);
  return [named, mayBePlain ? plain : undefined].find((each) => each && isFaithful(each, target, base));
}

function withOperation(plain: ObservedRequest, { protocol, text }: Operation): ObservedRequest | undefined {
  const [verb = '', name, ...more] = text.split(' ');
  if (more.length > 0 || !PLAIN_NAME.test(verb) || (name !== undefined && !PLAIN_NAME.test(name))) return undefined;
  if (protocol === 'git') {
    const url = plain.url.replace(/\/(info\/refs|git-(upload|receive)-pack)$/, '').replace(/\.git$/, '');
    return { ...plain, url, method: undefined, operation: { key: 'git', item: text } };
  }
  if (protocol === 's3') return { ...plain, operation: { key: 'aws', item: `s3:${text}` } };
  if (protocol !== 'mcp') return { ...plain, operation: { key: protocol, item: text } };
  // A slash is what tells a method from a tool.
  const item = verb === TOOL_CALL ? name : verb;
  if (item === undefined || item.includes('/') === (verb === TOOL_CALL)) return undefined;
  return { ...plain, operation: { key: 'mcp', item } };
}

/** A drafted rule must load, match the request, and send a credential nowhere that `base` does not. */
function isFaithful(observed: ObservedRequest, target: Target, base: Policy | undefined): boolean {
  const { method, operation, keeps } = observed;
  const parsed = ruleSchema.safeParse(writtenOf(observed, method ? [method] : [], operation ? [operation.item] : []));
  const parts = (parsed.data?.parts ?? []).map((part): Rule => ({ ...part, credential: undefined, line: 0 }));
  const isSent = (part: Rule): boolean =>
    candidatesAmong(base?.rules ?? [], { ...target, method: part.pattern.methods?.[0] ?? '' }, [
      part.pattern.path.segments,
    ]).some((rule) => rule.credential?.name === keeps.credential && coversUrl(rule, part));
  return (
    parts.some(
      ({ pattern }) => matchesAllButPath(pattern, target) && pathMatches(pattern.path, segmentsOf(target.path)),
    ) &&
    (keeps.credential === undefined || parts.every(isSent))
  );
}
