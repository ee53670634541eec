const SECONDS = { w: 604_800, d: 86_400, h: 3600, m: 60, s: 1 };

/** Parses `90`, `10m` or `1h30m` into seconds. */
export function parseDuration(text: string): number | undefined {
  if (!/^(\d{1,9}[smhdw])+$|^\d{1,9}$/.test(text)) return undefined;
  let seconds = 0;
  for (const [, count, unit] of text.matchAll(/(\d+)(\D?)/g))
    seconds += Number(count) * SECONDS[(unit || 's') as keyof typeof SECONDS];
  return seconds;
}

/** Uses the largest unit that fits exactly, short of weeks. */
export function formatDuration(seconds: number): string {
  const unit = (['d', 'h', 'm'] as const).find((each) => seconds % SECONDS[each] === 0) ?? 's';
  return `${seconds / SECONDS[unit]}${unit}`;
}

/** Rounds down to the largest unit that fits twice, and gives at least a second. */
export function formatRoughly(seconds: number): string {
  const unit = [SECONDS.d, SECONDS.h, SECONDS.m].find((each) => seconds >= 2 * each) ?? 1;
  return formatDuration(Math.max(1, unit * Math.floor(seconds / unit)));
}

export function formatTimeUntil(time: string): string {
  return formatRoughly((Date.parse(time) - Date.now()) / 1000);
}
