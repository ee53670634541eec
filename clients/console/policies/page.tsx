import { useState, type ReactNode } from 'react';
import type { PolicyInfo } from '../../../broker/access/policies.ts';
import type { PolicyInForce } from '../../../broker/policy-tools/in-force.ts';
import { route } from '../lib/api.ts';
import { useQuery } from '../lib/hooks.ts';
import { withParams, type Params } from '../lib/place.ts';
import { Link, moveBetweenRows, PageHeader } from '../ui/parts.tsx';
import { Empty, Loaded } from '../ui/states.tsx';
import { Age, Text } from '../ui/text.tsx';
import { ExplainBox } from './explain.tsx';
import { Grants } from './grants.tsx';
import { Limits } from './limits.tsx';
import { type Question, useExplanation, useQuestion } from './question.ts';
import { Guardrails, OwnRules } from './rules.tsx';
import { Source } from './source.tsx';

export function PoliciesPage({ params }: { params: Params }): ReactNode {
  const query = useQuery<{ policies: PolicyInfo[] }>('/v1/policies', { everyMs: 10_000 });
  // The question is kept up here, so that it outlasts a new version and a look at another policy.
  const question = useQuestion(params);
  return (
    <>
      <PageHeader
        title="Policies"
        about="Each applied policy as it is in force, and what it would do with a request."
      />
      <Loaded query={query}>
        {({ policies }) => {
          const chosen = params.name ?? policies[0]?.name;
          if (chosen === undefined) {
            return (
              <section className="card">
                <Empty title="No applied policies">Store one under its name with `outkey policy apply FILE`.</Empty>
              </section>
            );
          }
          return (
            <div className="split with-list">
              <nav className="card choices" aria-label="Policies" onKeyDown={moveBetweenRows}>
                {policies.map(({ name, updatedAt }) => (
                  <Link key={name} data-row href={withParams('/policies', { name })} aria-current={name === chosen}>
                    <Text>{name}</Text>
                    <small>
                      Applied <Age time={updatedAt} />
                    </small>
                  </Link>
                ))}
              </nav>
              <PolicyDetail key={chosen} name={chosen} linkedLine={Number(params.line)} question={question} />
            </div>
          );
        }}
      </Loaded>
    </>
  );
}

function PolicyDetail({
  name,
  linkedLine,
  question,
}: {
  name: string;
  linkedLine: number;
  question: Question;
}): ReactNode {
  const query = useQuery<PolicyInForce>(route`/v1/policies/${name}/in-force`, { everyMs: 3000 });
  const explanation = useExplanation(query, question);
  // A link's line number means the text that was applied when it was followed.
  const [linkedHash, setLinkedHash] = useState<string>();
  if (query.data && linkedHash === undefined) setLinkedHash(query.data.hash);
  const isLinked = !question.wasAsked && query.data?.hash === linkedHash;
  const decidingLine = explanation.data?.from === 'guardrails' ? null : explanation.data?.line;

  return (
    <div className="stack">
      <Loaded query={query}>
        {(policy) => (
          <>
            <ExplainBox question={question} explanation={explanation} />
            <OwnRules policy={policy} />
            <Guardrails guardrails={policy.guardrails} />
            <Grants grants={policy.grants} onChange={query.reload} />
            <Limits key={policy.digest} policy={name} />
            <Source policy={policy} isLinked={isLinked} marked={(isLinked ? linkedLine : decidingLine) ?? null} />
          </>
        )}
      </Loaded>
    </div>
  );
}
