import { type ReactNode, useEffect } from 'react';
import { SIGN_IN_PATH, type SignInMethod } from '../../../orchestrator/frontends/console/protocol.ts';
import { useAction, useQuery } from '../lib/hooks.ts';
import { goToProvider, rememberPlace } from '../lib/sign-in.ts';
import { Problem } from '../ui/states.tsx';
import { Prose } from '../ui/text.tsx';
import mark from './mark.svg';

export function SignedOut({ why }: { why: string | undefined }): ReactNode {
  const method = useQuery<SignInMethod>(SIGN_IN_PATH);
  const { isBusy, failure, run } = useAction();
  useEffect(rememberPlace, []);
  const provider = method.data?.provider;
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
        <Problem failure={method.failure} retry={method.reload} />
        <Problem failure={failure} />
        {provider && (
          <button className="primary" aria-disabled={isBusy} onClick={() => run(goToProvider)}>
            Sign in with {provider}
          </button>
        )}
        {provider === null && (
          <>
            <p className="muted">Run this on the machine where Outkey runs, and open the link that it prints.</p>
            <pre className="block">outkey console</pre>
          </>
        )}
      </section>
    </main>
  );
}
