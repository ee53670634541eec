// The shape of one rule, and what it compiles to.
import { z } from 'zod';
import { invalidPolicy } from '../../core/errors.ts';
import { chosenBy, described, hinted, list, mapping, oneOrMore, parsedBy } from '../../core/yaml-schema.ts';
import { conditionsOn } from './condition-schema.ts';
import { counterKeyOf } from './counter-key.ts';
import { EFFECTS } from './effect.ts';
import { limitKeys, limitsOf } from './limit-schema.ts';
import { type Condition, EXPOSURES, PERMITS, type Rule, type Verdict } from './model.ts';
import { MCP_METHOD, TOOL_CALL } from './operations/mcp.ts';
import { type RuleScope, SCOPERS } from './operations/scopes.ts';
import { ignoringCase, parsePattern } from './pattern.ts';
import { flag, name, sentence, taintNames } from './schema-parts.ts';

const MAX_OPERATIONS = 1000;
const MAX_RECORDED_FIELDS = 8;
/** These keys read or shape an HTTP request. */
const HTTP_KEYS = [
  ...Object.keys(SCOPERS),
  'arguments',
  'query',
  'headers',
  'body',
  'record',
  'permit',
  'websocket',
  'ignoreCase',
];
const VERDICTS = ['allow', 'ask', 'deny'] as const;

/** A rule that still knows its credential only by name. */
export interface Draft {
  readonly id: string | undefined;
  readonly credential: string | undefined;
  readonly parts: readonly Omit<Rule, 'credential' | 'line'>[];
}

const verdictKeys = {
  allow: described(
    'Methods and a URL, such as GET,HEAD https://api.example.com/v1/**, or postgres://HOST:PORT/DATABASE.',
    sentence.optional(),
  ),
  ask: described('Like allow, once a person has approved the request.', sentence.optional()),
  deny: described('Refused, whatever else matches.', sentence.optional()),
};

/** The keys of a rule or a test. `verdictOf` checks that it has exactly one verdict. */
export function withVerdict<Shape extends z.ZodRawShape>(
  keys: Shape,
): z.ZodObject<typeof verdictKeys & Shape, z.core.$strict> {
  return hinted({ oneOf: VERDICTS.map((key) => ({ required: [key] })) }, mapping({ ...verdictKeys, ...keys }));
}

// An empty list is refused, so that it cannot be read as "no condition".
const operations = oneOrMore(sentence, MAX_OPERATIONS, 'List at least one.');

const field = z.string().regex(/^[\w$@-]+(\.[\w$@-]+)*$/, 'Give the name of a field, such as channel or message.to.');
const fields = oneOrMore(field.max(256), MAX_RECORDED_FIELDS, 'List at least one field.');

/** A preset's `use` takes this too, and gives it to each of its rules that lets a request pass. */
export const taintKey = {
  taint: described('Marks the sandbox before the request is sent. See whenTainted.', taintNames.optional()),
};

const shape = withVerdict({
  id: described('Names the rule in refusals and in the audit log.', sentence.optional()),
  credential: described('The credential that is added.', name.optional()),
  permit: described('Guards to lift on a host that has a credential.', list(z.enum(PERMITS), PERMITS.length)),
  reason: described('What a refused client is told.', sentence.optional()),
  websocket: described('Allows a WebSocket, which a rule that names methods does not otherwise.', flag.optional()),
  ignoreCase: described('Matches the path in any letter case. Deny and ask rules always do.', flag.optional()),
  quiet: described('Leaves these expected refusals out of audit listings. They are still recorded.', flag.optional()),
  ...taintKey,
  whenTainted: described('A deny or ask rule holds only once the sandbox has all of these.', taintNames.optional()),
  record: described('Fields of the body or the query that the audit entry keeps.', fields.optional()),
  effect: described('Whether the request changes anything, if its method misleads.', z.enum(EFFECTS).optional()),
  exposes: described(
    'Tells `policy check` of private data, untrusted input or a way out.',
    list(z.enum(EXPOSURES), EXPOSURES.length).optional(),
  ),
  query: described('Tests of query parameters.', conditionsOn('query')),
  headers: described('Tests of headers.', conditionsOn('headers')),
  body: described('Tests of the fields of a JSON or form body. Dots lead into a mapping.', conditionsOn('body')),
  git: described('fetch, "push REF" or "delete REF". The URL is the repository\'s.', operations.optional()),
  graphql: described('Such as query, or "mutation create*".', operations.optional()),
  mcp: described('Tools, or methods such as resources/read.', operations.optional()),
  arguments: described("Tests of an MCP tool's arguments.", conditionsOn('arguments')),
  aws: described('Actions, such as s3:GetObject.', operations.optional()),
  ...limitKeys,
});

type Spec = z.output<typeof shape>;

export const ruleSchema = hinted(
  { id: 'rule' },
  chosenBy<Draft>([shape], (written) => shape.transform(parsedBy((spec) => draft(spec, written as Rule['written'])))),
);

export function verdictOf(item: Partial<Record<Verdict, string | undefined>>): { verdict: Verdict; text: string } {
  const [found, other] = VERDICTS.flatMap((verdict) =>
    item[verdict] === undefined ? [] : { verdict, text: item[verdict] },
  );
  if (found && !other) return found;
  throw invalidPolicy('Each item needs exactly one of "allow", "ask" and "deny".', 'Start each item with "- ".');
}

function draft(spec: Spec, written: Rule['written']): Draft {
  const { verdict, text } = verdictOf(spec);
  const { id, credential, permit: permits, reason } = spec;
  const isSession = /\bpostgres(ql)?:\/\//i.test(/^[^/]*\/\//.exec(text)?.[0] ?? '');
  if (isSession) checkSessionRule(text, written);
  const [, url = '', query] = /^([^?]*)(?:\?(.*))?$/s.exec(text) ?? [];
  const label = id ?? text;
  const conditions = [...conditionsInUrl(query), ...spec.query, ...spec.headers, ...spec.body];
  const scopes = scopesOf(spec, url, verdict);
  const key = id ?? counterKeyOf(scopes, conditions, spec.arguments);
  const limits = limitsOf(spec, { key: `rule ${key}`, label: `the rule "${label}"` });
  if (verdict === 'deny' && (credential ?? permits[0] ?? limits[0])) {
    throw invalidPolicy(
      'A deny rule sends, permits and limits nothing.',
      'Remove its "credential", "permit", "rate" and "budget".',
    );
  }
  if (spec.quiet && verdict !== 'deny')
    throw invalidPolicy('Only a deny rule can be quiet, so that listings show all that was sent.', 'Remove "quiet".');
  checkTaintKeys(spec, verdict);
  if (credential) checkCredentialUse(scopes, permits);
  const websocket = !isSession && allowsWebSocket(spec, verdict, scopes);
  // A rule that waits for a taint opens nothing, not even the start of a git or MCP exchange.
  const kept = spec.whenTainted ? scopes.filter(({ isProtocolSetup }) => !isProtocolSetup) : scopes;
  const parts = kept.map(({ isProtocolSetup, conditions: own = [], ...scope }) => ({
    label,
    written,
    permits,
    reason,
    websocket,
    quiet: spec.quiet,
    taints: spec.taint ?? [],
    whenTainted: spec.whenTainted ?? [],
    record: isProtocolSetup ? [] : (spec.record ?? []),
    effect: isProtocolSetup ? undefined : spec.effect,
    exposes: 'exposes' in written ? spec.exposes : undefined,
    ...scope,
    ...(isProtocolSetup
      ? {
          verdict: 'allow' as const,
          conditions: [...conditions.filter(({ part }) => part !== 'body'), ...own],
          limits: [],
        }
      : { verdict, conditions: [...conditions, ...own, ...spec.arguments], limits }),
  }));
  return { id, credential, parts };
}

function checkSessionRule(text: string, written: Rule['written']): void {
  const misfit = HTTP_KEYS.find((key) => key in written);
  if (misfit) {
    const fix = "Remove it. SQL is not judged, so limit the role's own rights instead.";
    throw invalidPolicy(`"${misfit}" is for HTTP, and means nothing on a postgres:// rule.`, fix);
  }
  // A guest's bytes need not name the host, so it is told by the address that DNS gave for it.
  if (parsePattern(text).host.includes('*') && 'credential' in written)
    throw invalidPolicy('A postgres:// rule with a credential names one host.', 'Write a rule for each host.');
}

function checkTaintKeys({ taint, whenTainted, effect, permit }: Spec, verdict: Verdict): void {
  if (verdict === 'deny' && (taint ?? effect)) {
    const fix = taint ? 'To deny once the sandbox is tainted, write "whenTainted".' : 'Remove "effect".';
    throw invalidPolicy(`A denied request is not sent, so it has no ${taint ? 'taint' : 'effect'}.`, fix);
  }
  if (whenTainted && verdict === 'allow') {
    const fix = 'Put "whenTainted" on a deny or ask rule. To mark the sandbox, write "taint".';
    throw invalidPolicy('A taint only takes away, so no allow rule can wait for one.', fix);
  }
  if (whenTainted && (permit.length > 0 || effect === 'read')) {
    const fix = `Move "${permit.length > 0 ? 'permit' : 'effect'}" to the rule that allows the request.`;
    throw invalidPolicy('A rule with "whenTainted" only takes away.', fix);
  }
}

function scopesOf(spec: Spec, url: string, verdict: Verdict): RuleScope[] {
  const [key, other] = (Object.keys(SCOPERS) as (keyof typeof SCOPERS)[]).filter((each) => spec[each]);
  if (other) throw invalidPolicy(`A rule cannot have both "${key}" and "${other}".`, 'Write two rules.');
  const namesTools = spec.mcp?.every((item) => !MCP_METHOD.test(item) || item.startsWith(TOOL_CALL));
  if (spec.arguments.length > 0 && !namesTools)
    throw invalidPolicy('Only an MCP tool has "arguments".', 'Name the tool under "mcp", or use "body".');
  const scopes = key ? SCOPERS[key](url, spec[key] ?? [], verdict) : [{ pattern: parsePattern(url) }];
  return spec.ignoreCase ? scopes.map((scope) => ({ ...scope, pattern: ignoringCase(scope.pattern) })) : scopes;
}

/** What passes inside a WebSocket is not judged, so a rule that limits what is sent allows one only by saying so. */
function allowsWebSocket({ websocket, body }: Spec, verdict: Verdict, scopes: readonly RuleScope[]): boolean {
  const hasOperations = scopes.some(({ operations }) => operations);
  if (websocket === undefined)
    return verdict !== 'deny' && !hasOperations && body.length === 0 && scopes.every(({ pattern }) => !pattern.methods);
  if (verdict === 'deny')
    throw invalidPolicy('A deny rule on GET or POST holds for WebSockets already.', 'Remove "websocket".');
  if (websocket && hasOperations)
    throw invalidPolicy('No rule can see the operations inside a WebSocket.', 'Give "websocket" a rule of its own.');
  if (websocket && scopes.some(({ pattern }) => pattern.methods?.includes('GET') === false))
    throw invalidPolicy('A WebSocket is opened with GET, which this rule does not name.', 'Add GET to its methods.');
  return websocket;
}

function conditionsInUrl(query: string | undefined): Condition[] {
  if (query === undefined) return [];
  const parameters = new URLSearchParams(query);
  if (!/^[\w.-]+=[^&#*]*(&[\w.-]+=[^&#*]*)*$/.test(query)) {
    throw invalidPolicy(
      'A query in a rule is plain name=value pairs.',
      'Put anything else under "query", such as { q: { glob: "a*" } }.',
    );
  }
  return [...new Set(parameters.keys())].map((field) => ({
    part: 'query',
    name: field,
    presence: 'required',
    matcher: { oneOf: parameters.getAll(field) },
  }));
}

function checkCredentialUse(scopes: readonly RuleScope[], permits: Rule['permits']): void {
  if (scopes.some(({ pattern }) => pattern.scheme === 'http')) {
    throw invalidPolicy('A credential cannot be sent over http://, where others could read it.', 'Use https://.');
  }
  if (scopes.some(({ pattern }) => pattern.methods?.includes('TRACE'))) {
    throw invalidPolicy('A credential cannot be sent with TRACE, which echoes it.', 'Remove TRACE from the rule.');
  }
  if (permits.includes('foreign-keys'))
    throw invalidPolicy('A rule cannot both add a credential and permit foreign keys.', 'Write two rules.');
}
