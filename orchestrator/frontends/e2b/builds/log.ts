// What a build has printed, and which step it has reached. A log is kept only in memory.
import type { Progress } from '../../../templates/template.ts';
import { stepNamedIn } from './recipe.ts';

const MAX_LOG_CHARACTERS = 2 * 1024 * 1024;
const MAX_LINE_CHARACTERS = 4096;
const LINE_COST_CHARACTERS = 128;
/** A full log still gets this many of the last lines, which tend to say why a build failed. */
const LAST_LINES = 50;

export interface LogEntry {
  timestamp: string;
  level: 'info' | 'warn' | 'error';
  message: string;
  step: string;
}

export class BuildLog implements Pick<Progress, 'step' | 'output'> {
  /** Clients page by position, so entries are only ever added. */
  readonly entries: LogEntry[] = [];
  /** This is E2B's name for the step that runs. */
  current = 'base';
  characters = 0;
  readonly #last: LogEntry[] = [];
  #unfinished = '';

  readonly step = (text: string): void => {
    this.#flush();
    this.current = stepNamedIn(text) ?? this.current;
    this.#add('info', text);
  };

  readonly output = (text: string): void => {
    const lines = (this.#unfinished + text).split('\n');
    this.#unfinished = lines.pop()?.slice(0, MAX_LINE_CHARACTERS) ?? '';
    // Of a flood, only the end is kept, so the rest is not worth an entry each.
    for (const line of this.#last.length > 0 ? lines.slice(-LAST_LINES) : lines) this.#add('info', line);
  };

  end(failure?: string): void {
    this.#flush();
    if (failure !== undefined) this.#add('error', failure);
    this.entries.push(...this.#last.splice(0));
  }

  #flush(): void {
    if (this.#unfinished !== '') this.#add('info', this.#unfinished);
    this.#unfinished = '';
  }

  #add(level: LogEntry['level'], text: string): void {
    // A copy, since a slice would keep the whole chunk of output in memory.
    const message = Buffer.from(text.slice(0, MAX_LINE_CHARACTERS)).toString();
    const entry = { timestamp: new Date().toISOString(), level, message, step: this.current };
    if (this.characters >= MAX_LOG_CHARACTERS) {
      if (this.#last.push(entry) > LAST_LINES) this.#last.shift();
      return;
    }
    this.entries.push(entry);
    if ((this.characters += message.length + LINE_COST_CHARACTERS) >= MAX_LOG_CHARACTERS)
      this.entries.push({
        ...entry,
        level: 'warn',
        message: 'The log is full. Its last lines follow when the build ends.',
      });
  }
}
