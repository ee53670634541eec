import type { ComponentProps, MouseEvent, ReactNode } from 'react';
import { navigate } from '../lib/place.ts';

/** A link within the console. A plain click stays in this document. */
export function Link(props: ComponentProps<'a'> & { href: string }): ReactNode {
  const follow = (event: MouseEvent): void => {
    if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(props.href);
  };
  return <a {...props} onClick={follow} />;
}
