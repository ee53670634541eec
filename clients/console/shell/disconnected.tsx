import { type ReactNode, useEffect, useRef } from 'react';
import { currentSession } from '../lib/session.ts';
import { Prose } from '../ui/text.tsx';
import mark from './mark.svg';

const WAYS_BACK = {
  owner: 'If it has stopped, run `outkey console` on its host. That starts it, and prints a new link to this address.',
  person: 'If it has stopped, you can sign in here again once it is back.',
};

/** This is a dialog, since only a later one can be read above a dialog that the page had open. */
export function Disconnected(): ReactNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} className="modal" role="alertdialog" aria-labelledby="disconnected" closedby="none">
      <img src={mark} alt="" width={32} height={32} />
      <h1 id="disconnected">The daemon does not answer</h1>
      <p>The page is hidden, since what it showed may no longer be true. It comes back when the daemon answers.</p>
      <p className="muted">
        <Prose>{WAYS_BACK[currentSession()?.isOwner ? 'owner' : 'person']}</Prose>
      </p>
    </dialog>
  );
}
