// What the narrowest rule for a logged request lets pass beside that request.
import { someOf } from '../../core/text.ts';
import { hostMatches } from '../net/host.ts';
import { candidateRulesFor } from '../policy/decide.ts';
import type { Policy, Protocol } from '../policy/model.ts';
import type { Logged } from './logged.ts';
import { needsContents } from './rejudge.ts';

/** A policy can have any number of rules for one URL. */
const MAX_NAMED = 5;

const BY_PROTOCOL: Record<Exclude<Protocol, 'git'>, string> = {
  graphql: 'The named operations with any arguments, selecting any fields.',
  mcp: "The named tools or methods with any arguments, and MCP's set-up and list of tools.",
  aws: 'The named actions with any parameters, on any resource that the key reaches.',
  s3: 'The named actions at this path, with any query, headers and body.',
};

export function alsoAllowedBy(policy: Policy, logged: Logged, secret: string | null): string[] {
  const [own = []] = candidateRulesFor(policy, logged.target).candidates;
  const bypassed = own
    .filter((rule) => rule.verdict === 'allow' && needsContents(rule, logged))
    .map(({ label }) => `"${label}"`);
  const onHost = policy.rules.filter(({ pattern }) => hostMatches(pattern.host, logged.target.host));
  const taints = onHost.flatMap((rule) => rule.taints);
  return [
    ...reachOf(logged),
    ...(secret === null ? [] : [`Each of those requests is sent with the secret ${secret}.`]),
    ...(bypassed.length > 0
      ? [`What the conditions of ${listed(bypassed)} keep out. They no longer limit this URL.`]
      : []),
    ...(taints.length > 0
      ? [`Other rules for this host taint the sandbox (${listed(taints)}). This rule adds no taint.`]
      : []),
  ];
}

function reachOf({ target, operations = [] }: Logged): string[] {
  if (target.isWebSocket) return ['Anything sent inside a WebSocket to this path, and any plain GET of it.'];
  const sentences = operations.map(({ protocol, text }) => {
    if (protocol !== 'git') return BY_PROTOCOL[protocol];
    if (text === 'fetch') return 'Fetching every branch of the repository, with all of its history.';
    return text.startsWith('push ')
      ? 'Pushing any commits to the named refs, by force too, and deleting them.'
      : 'Deleting the named refs again, whatever they then hold.';
  });
  if (sentences.length > 0) return [...new Set(sentences)];
  return [`Any ${target.method} of this path, with any query, headers and body, any number of times.`];
}

function listed(items: readonly string[]): string {
  return someOf([...new Set(items)], MAX_NAMED);
}
