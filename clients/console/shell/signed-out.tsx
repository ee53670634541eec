import type { ReactNode } from 'react';
import { Prose } from '../ui/text.tsx';
import mark from './mark.svg';

export function SignedOut({ why }: { why: string | undefined }): ReactNode {
  return (
    <main className="signed-out">
      <section className="card padded">
        <img src={mark} alt="" width={32} height={32} />
        <h1>Sign in to Outkey</h1>
        {why && (
          <p role="alert" className="notice">
            <Prose>{why}</Prose>
          </p>
        )}
        <p className="muted">Run this on the machine where Outkey runs, and open the link that it prints.</p>
        <pre className="block">outkey console</pre>
      </section>
    </main>
  );
}
