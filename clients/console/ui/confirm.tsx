import { type ReactNode, useEffect, useId, useRef } from 'react';

interface ConfirmProps {
  title: string;
  /** The button says what it does, as in "Remove 3 sandboxes". */
  action: string;
  onConfirm(): void;
  /** This is called after either answer. */
  onClose(): void;
  /** What will happen. A field in here that is `required` must be filled in first. */
  children: ReactNode;
}

/** Asks before an act that cannot be undone. The act's button comes last, so that the keyboard never starts on it. */
export function Confirm({ title, action, onConfirm, onClose, children }: ConfirmProps): ReactNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} className="modal" role="alertdialog" aria-labelledby={heading} onClose={onClose}>
      <form className="stack" method="dialog" onSubmit={onConfirm}>
        <h2 id={heading}>{title}</h2>
        {children}
        <footer className="row end">
          <button type="button" onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          <button className="primary danger">{action}</button>
        </footer>
      </form>
    </dialog>
  );
}
