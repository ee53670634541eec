import type { ChangeEvent, ReactNode, SubmitEvent } from 'react';
import { describeFields } from '../../../broker/audit/query/entry.ts';
import type { Explanation } from '../../../broker/policy/explain.ts';
import { Facts, VerdictBadge } from '../ui/parts.tsx';
import { Problem } from '../ui/states.tsx';
import { Code, Text } from '../ui/text.tsx';
import { type Answer, type Form, GIT, POSTGRES, type Question, WEBSOCKET } from './question.ts';

const METHODS = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS', WEBSOCKET, GIT, POSTGRES];
const SAMPLE_URLS: Readonly<Record<string, string>> = {
  [GIT]: 'https://github.com/acme/app',
  [POSTGRES]: 'postgres://db.example.com/app',
};

interface FieldProps {
  value: string;
  spellCheck: boolean;
  onChange(event: ChangeEvent<{ value: string }>): void;
}

export function ExplainBox({ question, explanation }: { question: Question; explanation: Answer }): ReactNode {
  const { form, asked } = question;
  const { data, failure } = explanation;
  const field = (name: keyof Form): FieldProps => ({
    value: form[name],
    spellCheck: false,
    onChange: ({ target }) => question.edit({ [name]: target.value }),
  });
  const submit = (event: SubmitEvent): void => {
    event.preventDefault();
    question.ask();
  };

  return (
    <form className="card padded explain" aria-label="Explain a request" onSubmit={submit}>
      <div>
        <h2>Explain a request</h2>
        <p className="muted">Judged as for a new sandbox: under the guardrails, without grants. Nothing is sent.</p>
      </div>
      <div className="row wraps">
        <select aria-label="Method" {...field('method')}>
          {[...new Set([...METHODS, form.method])].map((method) => (
            <option key={method}>{method}</option>
          ))}
        </select>
        {form.method === GIT && (
          <input className="mono" aria-label="Git operation" required placeholder="push main" {...field('git')} />
        )}
        <input
          className="mono grows"
          aria-label="URL"
          required
          autoCapitalize="none"
          placeholder={SAMPLE_URLS[form.method] ?? 'https://api.example.com/v1/items'}
          {...field('url')}
        />
        <button className="primary">Explain</button>
      </div>
      {/* What bears on the answer is never folded away unannounced. */}
      <details>
        <summary>Headers, body and taints{form.headers || form.body || form.taints ? ' (filled in)' : ''}</summary>
        <div className="row wraps">
          <label className="field">
            Headers, as name: value on each line
            <textarea rows={4} {...field('headers')} />
          </label>
          {![GIT, POSTGRES, WEBSOCKET].includes(form.method) && (
            <label className="field">
              Body
              <textarea rows={4} {...field('body')} />
            </label>
          )}
          <label className="field whole">
            Taints that the sandbox has, between commas
            <input className="mono" {...field('taints')} />
          </label>
        </div>
      </details>
      <Problem failure={failure} retry={question.ask} />
      <div role="status">{data ? <Outcome {...data} /> : asked && !failure && <p className="muted">Judging…</p>}</div>
    </form>
  );
}

function Outcome(explanation: Explanation): ReactNode {
  const { verdict, rule, line, from, reason, credential, secret, operations, limits, taints, whenTainted } =
    explanation;
  return (
    <div className="inset">
      <Facts>
        {{
          Verdict: <VerdictBadge verdict={verdict} />,
          Rule: rule ?? <>None matched</>,
          From: from,
          Line: line ? <>{from === 'guardrails' ? `${line} of the guardrails` : line}</> : undefined,
          Reason: reason && <Text>{reason}</Text>,
          Operations: operations?.join(', '),
          Credential: credential,
          Secret: secret,
          'Counts against': limits && <Text>{limits.join('; ')}</Text>,
          'Adds taints': taints?.join(', '),
          'When tainted': whenTainted?.map((later) => (
            <p key={later.taints.join()}>
              <Code>{later.taints.join(' and ')}</Code>: <VerdictBadge verdict={later.verdict} />{' '}
              {later.rule && <Code>{later.rule}</Code>}
            </p>
          )),
          Effect: explanation.effect,
          Recorded: describeFields(explanation.fields),
        }}
      </Facts>
    </div>
  );
}
