// Preloaded into a process, it moves the clock that caches expire by: SIGUSR2 skips SKIP_SECONDS.
const now = performance.now.bind(performance);
let skippedMs = 0;

performance.now = () => now() + skippedMs;
process.on('SIGUSR2', () => (skippedMs += Number(process.env.SKIP_SECONDS) * 1000));
