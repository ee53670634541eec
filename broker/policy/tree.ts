// A tree of host labels and path segments, so that neither a request nor a rule is compared with every rule.
import type { Origin } from '../http/message.ts';
import { labelsOf, stretchHost } from '../net/host.ts';
import { hasWildcard, lowerAscii, patternsOverlap, WILDCARD } from './match.ts';
import type { PathPattern, Pattern, Rule } from './model.ts';

interface Node {
  /** The rules whose host and path end here, and those that go on with `/**`. */
  readonly exact: Rule[];
  readonly subtree: Rule[];
  readonly children: Map<string, Node>;
}

/** Each root holds the hosts with one number of labels. For a host that starts with `**`, the others are counted. */
type Roots = Map<number, Node>;

export class RuleTree {
  readonly #roots: Roots = new Map();
  readonly #deepRoots: Roots = new Map();

  add(rule: Rule, path: PathPattern = rule.pattern.path): void {
    const { labels, isDeep } = labelsOf(rule.pattern.host);
    let node = childOf(isDeep ? this.#deepRoots : this.#roots, labels.length);
    for (const key of keysOf(rule.pattern.port, labels, path.segments)) node = childOf(node.children, key);
    (path.subtree ? node.subtree : node.exact).push(rule);
  }

  /** Adds to `found` every rule that may match, and a few that do not. */
  collect({ host, port }: Origin, segments: readonly string[], found: Set<Rule>): void {
    const labels = host.split('.');
    collectBelow(this.#roots.get(labels.length), keysOf(port, labels, segments), 0, found);
    for (const [count, root] of this.#deepRoots)
      if (count < labels.length) collectBelow(root, keysOf(port, labels.slice(-count), segments), 0, found);
  }

  /** A rule that `accepts`, and whose pattern can match one request together with `pattern`. */
  findOverlap(pattern: Pattern, accepts: (rule: Rule) => boolean): Rule | undefined {
    const overlaps = (rule: Rule): boolean => accepts(rule) && patternsOverlap(rule.pattern, pattern);
    for (const [count, root] of [...this.#roots, ...this.#deepRoots]) {
      const labels = stretchHost(pattern.host, count).slice(-count);
      if (labels.length < count) continue;
      const found = findBelow(
        root,
        keysOf(pattern.port, labels, pattern.path.segments),
        pattern.path.subtree,
        overlaps,
      );
      if (found) return found;
    }
    return undefined;
  }
}

function collectBelow(node: Node | undefined, keys: readonly string[], depth: number, found: Set<Rule>): void {
  if (!node) return;
  const key = keys[depth];
  for (const rule of node.subtree) found.add(rule);
  if (key === undefined) return node.exact.forEach((rule) => found.add(rule));
  collectBelow(node.children.get(key), keys, depth + 1, found);
  if (key !== WILDCARD) collectBelow(node.children.get(WILDCARD), keys, depth + 1, found);
}

function findBelow(
  root: Node,
  keys: readonly string[],
  isSubtree: boolean,
  accepts: (rule: Rule) => boolean,
): Rule | undefined {
  let level = [root];
  for (let depth = 0; level.length > 0; depth++) {
    for (const { exact, subtree } of level) {
      const found = subtree.find(accepts) ?? exact.find(accepts);
      if (found) return found;
    }
    const key = keys[depth];
    if (key === undefined && !isSubtree) break;
    level = level.flatMap(({ children }) => {
      if (key === undefined || key === WILDCARD) return [...children.values()];
      return [children.get(key), children.get(WILDCARD)].filter((child) => child !== undefined);
    });
  }
  return undefined;
}

function childOf<Key>(children: Map<Key, Node>, key: Key): Node {
  const child = children.get(key) ?? { exact: [], subtree: [], children: new Map() };
  children.set(key, child);
  return child;
}

/** All that has a wildcard shares one key. Keys are in lower case, since a rule may ignore case. */
function keysOf(port: number, labels: readonly string[], segments: readonly string[]): string[] {
  const keys = [String(port)];
  for (const label of labels) keys.push(label.includes('*') ? WILDCARD : label);
  for (const segment of segments) keys.push(hasWildcard(segment) ? WILDCARD : lowerAscii(segment));
  return keys;
}
