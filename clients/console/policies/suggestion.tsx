// From a refusal to a decision: the rule that would allow the request, to grant for a while or to copy.
import { type ReactNode, type SubmitEvent, useId, useState } from 'react';
import type { SuggestionView } from '../../../broker/admin/views.ts';
import type { AuditEntry } from '../../../broker/audit/query/entry.ts';
import type { Offer } from '../../../broker/policy-tools/suggestion.ts';
import type { Grant } from '../../../broker/policy/model.ts';
import { mayCall } from '../lib/access.ts';
import { postOnce, route } from '../lib/api.ts';
import { formatTime } from '../lib/format.ts';
import { useAction, useQuery } from '../lib/hooks.ts';
import { shownTenant } from '../lib/tenant.ts';
import { Loaded, Problem } from '../ui/states.tsx';
import { Block, Code, Text } from '../ui/text.tsx';

const DURATIONS = { '10 minutes': 600, '1 hour': 3600, '8 hours': 28_800, '1 day': 86_400, '7 days': 604_800 };

export function Suggestion({ entry }: { entry: AuditEntry }): ReactNode {
  const query = useQuery<SuggestionView>(route`/v1/audit/entries/${entry.requestId}/suggestion`, { everyMs: 5000 });
  const [granted, setGranted] = useState<Grant>();
  const { isBusy, failure, run } = useAction();
  const grant = (sandbox: string, json: object): void =>
    run(async () => {
      const tenant = entry.tenant === shownTenant() ? undefined : entry.tenant;
      setGranted(await postOnce<Grant>(route`/v1/sandboxes/${sandbox}/grants`, { json, tenant }).finally(query.reload));
    });

  return (
    <section className="inset suggestion" aria-label="What would allow it">
      <h3>What would allow it</h3>
      <Problem failure={failure} />
      <div role="status">
        {granted && (
          <p className="notice good">
            Granted as {granted.id}, until {formatTime(granted.expiresAt)} UTC. The agent must send its request again.
          </p>
        )}
      </div>
      <Loaded query={query}>
        {({ reason, offers, sandbox }) => (
          <>
            <p>
              <Text>{reason}</Text>
            </p>
            {sandbox === null && (
              <p className="muted">
                Its sandbox is gone, or is a workload, so nothing can be granted. Only an applied policy of the same
                name can be judged.
              </p>
            )}
            {offers.length > 0 && <Offers offers={offers} sandbox={sandbox} isBusy={isBusy} grant={grant} />}
          </>
        )}
      </Loaded>
    </section>
  );
}

interface OffersProps extends Pick<SuggestionView, 'offers' | 'sandbox'> {
  isBusy: boolean;
  grant(sandbox: string, json: object): void;
}

function Offers({ offers, sandbox, isBusy, grant }: OffersProps): ReactNode {
  // The choice is kept as its text, so that a change of the offers cannot put another rule under the button.
  const [chosen, choose] = useState(offers[0]?.yaml);
  const offer = offers.find(({ yaml }) => yaml === chosen);
  const group = useId();
  const submit = (event: SubmitEvent<HTMLFormElement>): void => {
    event.preventDefault();
    const { seconds, reason } = Object.fromEntries(new FormData(event.currentTarget));
    if (offer && sandbox !== null) grant(sandbox, { rule: offer.rule, seconds: Number(seconds), reason });
  };
  return (
    <>
      {(offers.length > 1 || !offer) && (
        <div className="stack tight" role="radiogroup" aria-label="The secret to add">
          {offers.map(({ yaml, secret, rule }) => (
            <label key={yaml} className="check">
              <input type="radio" name={group} checked={yaml === chosen} onChange={() => choose(yaml)} />
              {secret === null ? (
                'With no secret'
              ) : (
                <Text>{`With the secret ${secret}, as ${String(rule.credential)}`}</Text>
              )}
            </label>
          ))}
        </div>
      )}
      {offer && <OfferedRule key={offer.yaml} offer={offer} />}
      {offer && sandbox !== null && mayCall('POST /v1/sandboxes/:id/grants') && (
        <form className="stack tight" aria-label="Grant it" onSubmit={submit}>
          <p>
            A grant holds for <Code>{sandbox}</Code> and all its branches.
          </p>
          <div className="decision-form">
            <label className="field">
              Reason, for the audit log
              <input name="reason" required maxLength={1000} />
            </label>
            <select name="seconds" aria-label="How long">
              {Object.entries(DURATIONS).map(([name, seconds]) => (
                <option key={name} value={seconds}>
                  for {name}
                </option>
              ))}
            </select>
            <button className="primary" aria-disabled={isBusy}>
              Grant
            </button>
          </div>
        </form>
      )}
    </>
  );
}

function OfferedRule({ offer: { yaml, verdict, alsoAllows } }: { offer: Offer }): ReactNode {
  const [copied, setCopied] = useState('');
  const copy = (): void =>
    void navigator.clipboard.writeText(`${yaml}\n`).then(
      () => setCopied('Copied. In a policy it holds for every sandbox.'),
      () => setCopied('The browser did not copy it. Select the text instead.'),
    );
  return (
    <>
      <Block label="The suggested rule">{yaml}</Block>
      <div className="row wraps">
        <button onClick={copy}>Copy the rule</button>
        <span className="muted" role="status">
          {copied}
        </span>
      </div>
      {verdict === 'ask' && <p className="notice warn">A person would still have to approve each request.</p>}
      <div>
        <strong>It also allows</strong>
        <ul aria-label="It also allows">
          {alsoAllows.map((sentence) => (
            <li key={sentence}>
              <Text>{sentence}</Text>
            </li>
          ))}
        </ul>
      </div>
    </>
  );
}
