export async function time(action) {
  const start = performance.now();
  await action();
  return performance.now() - start;
}

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** The value that this fraction of them do not exceed. */
export function percentile(values, fraction) {
  return values.toSorted((a, b) => a - b)[Math.ceil(fraction * values.length) - 1];
}

/**
 * Takes turns between the sides, so that a noisy moment hits them alike, and gives each one's median.
 * A side that gives several figures by name gets the median of each.
 */
export async function interleave(rounds, sides) {
  const samples = Object.fromEntries(Object.keys(sides).map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const [name, side] of Object.entries(sides)) samples[name].push(await side());
  }
  return Object.fromEntries(Object.entries(samples).map(([name, values]) => [name, medians(values)]));
}

function medians(samples) {
  if (typeof samples[0] === 'number') return median(samples);
  return Object.fromEntries(Object.keys(samples[0]).map((name) => [name, median(samples.map((each) => each[name]))]));
}
