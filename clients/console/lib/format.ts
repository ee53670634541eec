const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
const DAY = new Intl.DateTimeFormat('en', { month: 'short', day: '2-digit', timeZone: 'UTC' });
const SPANS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
] as const;

export function formatCount(count: number): string {
  return count.toLocaleString('en');
}

export function plural(count: number, noun: string, nouns = `${noun}s`): string {
  return `${formatCount(count)} ${count === 1 ? noun : nouns}`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${BYTE_UNITS[power]}`;
}

/** Formats a time in UTC, like the log. */
export function formatTime(time: string): string {
  return time.slice(0, 19).replace('T', ' ');
}

export function formatDay(time: string): string {
  return DAY.format(new Date(time));
}

export function formatShortTime(time: string): string {
  return `${formatDay(time)} ${time.slice(11, 19)}`;
}

export function formatAge(time: string): string {
  const ageMs = Date.now() - Date.parse(time);
  const span = SPANS.find(([, ms]) => ageMs >= ms);
  return span ? `${plural(Math.floor(ageMs / span[1]), span[0])} ago` : 'just now';
}
