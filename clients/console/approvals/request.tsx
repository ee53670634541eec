import { type ReactNode, useEffect, useState } from 'react';
import type { Approval } from '../../../broker/access/approval.ts';
import { printable } from '../../../core/text.ts';
import { taskLink } from '../audit/filters.ts';
import { mayOpen } from '../lib/access.ts';
import { call, route } from '../lib/api.ts';
import { useAction } from '../lib/hooks.ts';
import { Facts, Link } from '../ui/parts.tsx';
import { Problem } from '../ui/states.tsx';
import { Block, Code, Text } from '../ui/text.tsx';

type Answer = 'approve' | 'deny';

const OUTCOMES = {
  approve: { tone: 'good', text: 'Approved. The request may be sent once.' },
  deny: { tone: 'bad', text: 'Denied. The agent has been told.' },
  lapsed: { tone: 'warn', text: 'This request is no longer pending. It timed out, or someone else answered.' },
};

export function HeldRequest(props: { approval: Approval; isWaiting: boolean; onAnswer: () => void }): ReactNode {
  const { id, method, url, sandbox, operations, headers, body, isBodyCut, rule, reason, secret, expiresAt } =
    props.approval;
  const { isBusy, failure, run } = useAction();
  const [note, setNote] = useState('');
  const [given, setGiven] = useState<Answer>();
  const answer = (choice: Answer): void =>
    run(async () => {
      await call('POST', route`/v1/approvals/${id}/${choice}`, { json: { note: note.trim() || undefined } });
      setGiven(choice);
      props.onAnswer();
    });
  const outcome = given ? OUTCOMES[given] : !props.isWaiting && !isBusy && OUTCOMES.lapsed;

  return (
    <section className="card padded" aria-label="Held request">
      <h2 className="request-line">
        <Code>{`${method} ${url}`}</Code>
      </h2>
      <Facts>
        {{
          Sandbox: mayOpen('audit') ? (
            <Link href={taskLink(sandbox)}>
              <Code>{sandbox}</Code>
            </Link>
          ) : (
            sandbox
          ),
          Operations: operations.join(', '),
          'Held by': rule,
          Reason: reason && <Text>{reason}</Text>,
          'Secret to add': secret ?? <>None</>,
        }}
      </Facts>
      <h3>Headers</h3>
      <Block label="Headers">{headers.map(([name, value]) => printable(`${name}: ${value}`)).join('\n')}</Block>
      <h3>Body</h3>
      {/* The body is shown as sent, since formatting could change its apparent meaning. */}
      {body ? <Block label="Body">{body}</Block> : <p className="muted">The request has no body.</p>}
      {isBodyCut && <p className="notice warn">Only the start of the body is shown. Approving sends all of it.</p>}
      <Problem failure={failure} />
      <div role="status">{outcome && <p className={`notice ${outcome.tone}`}>{outcome.text}</p>}</div>
      {!outcome && (
        <footer className="answer">
          <label className="field">
            Reason (shown to the agent on denial)
            <input value={note} maxLength={1000} onChange={({ target }) => setNote(target.value)} />
          </label>
          <span className="muted">
            <Countdown until={expiresAt} />
          </span>
          <button className="danger" aria-disabled={isBusy} onClick={() => answer('deny')}>
            Deny
          </button>
          <button className="primary" aria-disabled={isBusy} onClick={() => answer('approve')}>
            Approve
          </button>
        </footer>
      )}
    </section>
  );
}

export function Countdown({ until }: { until: string }): ReactNode {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return <time dateTime={until}>{Math.max(0, Math.ceil((Date.parse(until) - now) / 1000))} s left</time>;
}
