import { useEffect, useState, type ReactNode } from 'react';

export function Countdown({ until }: { until: string }): ReactNode {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return <time dateTime={until}>{Math.max(0, Math.ceil((Date.parse(until) - now) / 1000))} s left</time>;
}
