import { ANY_SEGMENT, patternsOverlap } from './match.ts';
import type { Pattern, Rule } from './model.ts';

interface Node {
  /** The rules whose host and path end here. */
  readonly rules: Rule[];
  readonly children: Map<string, Node>;
}

/** A tree of host labels and path segments, so that a rule is not compared with every other. */
export class OverlapIndex {
  readonly #root: Node = { rules: [], children: new Map() };

  add(rule: Rule): void {
    let node = this.#root;
    for (const key of keysOf(rule.pattern)) {
      const child = node.children.get(key) ?? { rules: [], children: new Map() };
      node.children.set(key, child);
      node = child;
    }
    node.rules.push(rule);
  }

  /** A rule that `accepts`, and that can match one request together with `pattern`. */
  find(pattern: Pattern, accepts: (rule: Rule) => boolean): Rule | undefined {
    const keys = keysOf(pattern);
    let level = [this.#root];
    for (let depth = 0; level.length > 0; depth++) {
      for (const { rules } of level) {
        const found = rules.find((rule) => accepts(rule) && patternsOverlap(rule.pattern, pattern));
        if (found) return found;
      }
      const key = keys[depth];
      if (key === undefined && !pattern.path.subtree) break;
      level = level.flatMap(({ children }) => {
        if (key === undefined || key === ANY_SEGMENT) return [...children.values()];
        return [children.get(key), children.get(ANY_SEGMENT)].filter((child) => child !== undefined);
      });
    }
    return undefined;
  }
}

function keysOf({ port, host, path }: Pattern): string[] {
  const labels = host.split('.').map((label) => (label === '*' ? ANY_SEGMENT : label));
  return [`${port} ${labels.length}`, ...labels, ...path.segments];
}
