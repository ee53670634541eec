import { useEffect, useRef, type ReactNode } from 'react';
import type { PolicyView } from '../../../broker/admin/views.ts';
import { Text } from '../ui/text.tsx';

interface Props {
  policy: Omit<PolicyView, 'rules'>;
  marked: number | null;
  /** A link led to the marked line, so the page scrolls to it. */
  isLinked: boolean;
}

/** A policy's file, with one line marked. */
export function Source({ policy, marked, isLinked }: Props): ReactNode {
  const list = useRef<HTMLOListElement>(null);
  useEffect(() => {
    const line = list.current?.children[(marked ?? 0) - 1] as HTMLElement | undefined;
    if (line) list.current?.scrollTo({ top: line.offsetTop - list.current.clientHeight / 2 });
    if (isLinked) line?.scrollIntoView({ block: 'center' });
  }, [marked, isLinked]);

  return (
    <section className="card" aria-label="File">
      <header>
        <h2>File</h2>
        <span className="muted hint" title={policy.hash}>
          SHA-256 <code>{policy.hash.slice(0, 12)}</code>
        </span>
      </header>
      <ol ref={list} className="source" tabIndex={0} aria-label="Policy file">
        {policy.text
          .trimEnd()
          .split(/\r?\n/)
          .map((line, at) => (
            <li key={at} aria-current={at + 1 === marked}>
              <Text>{line}</Text>
            </li>
          ))}
      </ol>
    </section>
  );
}
