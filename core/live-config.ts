// The configuration of a running daemon, and how config.yaml is applied to it.
import { isDeepStrictEqual } from 'node:util';
import { type Config, loadConfig } from './config.ts';
import type { Home } from './home.ts';

/** The daemon reads these sections at each use. It reads all others only as it starts. */
const LIVE_SECTIONS = ['approvals', 'capacity', 'consent', 'lifetimes', 'sandbox', 'sources'] as const;

/** The keys in which config.yaml differs from what is in force, such as `capacity.kept`. */
export interface ConfigChanges {
  readonly reloadable: string[];
  readonly needRestart: string[];
}

export class LiveConfig {
  /** Its live sections change in place. */
  readonly current: Config;
  readonly #home: Home;
  readonly #preparations: (() => () => void)[] = [];

  constructor(home: Home) {
    this.#home = home;
    this.current = loadConfig(home);
  }

  compare(): ConfigChanges {
    return changesOf(this.current, loadConfig(this.#home));
  }

  /** `prepare` runs at each reload before anything changes, and may throw. It gives the function that makes its change. */
  onReload(prepare: () => () => void): void {
    this.#preparations.push(prepare);
  }

  /** A file that does not load throws, and changes nothing. */
  reload(): ConfigChanges {
    const wanted = loadConfig(this.#home);
    const changes = changesOf(this.current, wanted);
    for (const apply of this.#preparations.map((prepare) => prepare())) apply();
    for (const name of LIVE_SECTIONS) {
      for (const key of Object.keys(this.current[name])) Reflect.deleteProperty(this.current[name], key);
      Object.assign(this.current[name], wanted[name]);
    }
    return changes;
  }
}

function changesOf(current: Config, wanted: Config): ConfigChanges {
  const keys = differingKeys(current, wanted);
  const isLive = (key: string): boolean => LIVE_SECTIONS.some((name) => key.startsWith(`${name}.`));
  return { reloadable: keys.filter(isLive), needRestart: keys.filter((key) => !isLive(key)) };
}

/** Names each section's keys, and nothing below them. Values are left out, since some hold passwords. */
function differingKeys(a: object, b: object, prefix = ''): string[] {
  return Object.keys({ ...a, ...b }).flatMap((key) => {
    const [before, after]: unknown[] = [Reflect.get(a, key), Reflect.get(b, key)];
    if (isDeepStrictEqual(before, after)) return [];
    const isSection = prefix === '' && before instanceof Object && after instanceof Object;
    return isSection ? differingKeys(before, after, `${key}.`) : [prefix + key];
  });
}
