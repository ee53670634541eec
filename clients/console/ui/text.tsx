// Text that a guest may have written. React keeps it from being markup; these keep it from hiding or reordering.
import type { ReactNode } from 'react';
import { printable } from '../../../core/text.ts';
import { formatAge, formatTime } from '../lib/format.ts';

/** Controls are spelled out, and right-to-left letters stay in the order in which they were sent. */
export function Text({ children }: { children: string }): ReactNode {
  return <bdo dir="ltr">{printable(children)}</bdo>;
}

export function Code({ children }: { children: string }): ReactNode {
  return (
    <code>
      <Text>{children}</Text>
    </code>
  );
}

/** Keeps line breaks and tabs. */
export function Lines({ children }: { children: string }): ReactNode {
  return <bdo dir="ltr">{children.replace(/[^\n\t]+/g, printable)}</bdo>;
}

/** It can be focused, so that a keyboard can scroll it. */
export function Block({ label, children }: { label: string; children: string }): ReactNode {
  return (
    <pre className="block" tabIndex={0} role="group" aria-label={label}>
      <Lines>{children}</Lines>
    </pre>
  );
}

/** A message of Outkey's, whose commands stand between backticks. */
export function Prose({ children }: { children: string }): ReactNode {
  return children.split('`').map((part, at) => (at % 2 ? <Code key={at}>{part}</Code> : <Text key={at}>{part}</Text>));
}

export function Age({ time }: { time: string }): ReactNode {
  return (
    <time dateTime={time} title={`${formatTime(time)} UTC`}>
      {formatAge(time)}
    </time>
  );
}
