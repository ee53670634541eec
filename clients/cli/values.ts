// Parsers of flags' values.
import { InvalidArgumentError } from 'commander';
import { parseDuration } from '../../core/duration.ts';

/** Collects the values of a repeatable flag. */
export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

/** Collects the values of a repeatable `NAME=value` flag. */
export function addVariable(pair: string, earlier: Record<string, string> = {}): Record<string, string> {
  return addPair(pair, earlier, 'Write it as NAME=value. Keep secrets out of it: the guest sees the value.');
}

export function addLabel(pair: string, earlier: Record<string, string> = {}): Record<string, string> {
  if (Object.hasOwn(earlier, pair.split('=', 1).join())) throw new InvalidArgumentError('Give each key once.');
  return addPair(pair, earlier, 'Write it as KEY=VALUE.');
}

function addPair(pair: string, earlier: Record<string, string>, fix: string): Record<string, string> {
  const at = pair.indexOf('=');
  if (at < 1) throw new InvalidArgumentError(fix);
  return { ...earlier, [pair.slice(0, at)]: pair.slice(at + 1) };
}

export function wholeNumber(text: string): number {
  if (/^\d{1,15}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Write a whole number.');
}

export function duration(text: string): number {
  const seconds = parseDuration(text);
  if (seconds === undefined) throw new InvalidArgumentError('Write it like 90s, 10m, 1h30m or 7d.');
  return seconds;
}

/** Parses an age or a time into milliseconds since 1970. A time without a zone is in UTC, like the log. */
export function pastTime(text: string): number {
  if (/^(\d+[smhdw])+$/.test(text)) return Math.max(0, Date.now() - 1000 * duration(text));
  const [, day, clock = '00:00', zone = 'Z'] =
    /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(Z|[+-]\d\d:\d\d)?)?$/.exec(text) ?? [];
  const time = Date.parse(`${day}T${clock}${zone}`);
  if (day && !Number.isNaN(time)) return time;
  throw new InvalidArgumentError('Write it like 24h, 2026-03-01 or 2026-03-01T09:30Z.');
}

/** Parses `512`, `512M` or `2GiB` into MiB. */
export function size(text: string): number {
  const [, count, unit] = /^(\d{1,9})(?:([mg])(?:i?b)?)?$/i.exec(text) ?? [];
  if (!count) throw new InvalidArgumentError('Write it like 512M or 2G.');
  return Number(count) * (unit?.toLowerCase() === 'g' ? 1024 : 1);
}

/** Parses `PORT` or `HOST:PORT`. */
export function listenAddress(text: string): { host: string; port: number } {
  const [, host = '127.0.0.1', port] = /^(?:\[?(.+?)\]?:)?(\d{1,5})$/.exec(text) ?? [];
  if (!port) throw new InvalidArgumentError('Write it like 8080 or 127.0.0.1:8080.');
  return { host, port: Number(port) };
}

/** Splits `SANDBOX:PATH`. Any other text is a local path. */
export function guestPath(text: string): { sandbox: string; path: string } | undefined {
  const [, sandbox, path] = /^([A-Za-z\d][\w.-]{0,63}):(.*)$/s.exec(text) ?? [];
  return sandbox ? { sandbox, path: path || '.' } : undefined;
}
