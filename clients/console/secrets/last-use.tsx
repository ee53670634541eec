import type { ReactNode } from 'react';
import type { SecretView } from '../../../broker/admin/views.ts';
import type { AuditEntry } from '../../../broker/audit/query/entry.ts';
import type { Page as EntryPage } from '../../../broker/audit/query/log.ts';
import { SENT } from '../../../broker/audit/query/result.ts';
import { useQuery } from '../lib/hooks.ts';
import { type Params, withParams } from '../lib/place.ts';
import { shownTenant } from '../lib/tenant.ts';
import { Age, Text } from '../ui/text.tsx';

const REFRESH_MS = 10_000;

/** Gives the filters for this secret's entries, and not those of another that has its name. */
export function entriesOf({ name, subject }: SecretView): Params {
  return { secret: `${shownTenant()}/${name}`, shared: String(subject === null), subject: subject ?? undefined };
}

export function LastUse({ secret }: { secret: SecretView }): ReactNode {
  const path = withParams('/v1/audit', { ...entriesOf(secret), results: SENT.join(), limit: '1' });
  const { data, failure } = useQuery<EntryPage>(path, { everyMs: REFRESH_MS });
  if (!data) return <span className="muted">{failure ? 'Unknown: the log did not answer' : 'Loading…'}</span>;
  return (
    <div>
      <Use secret={secret} entry={data.entries[0]} />
      {failure && <small>Out of date: the log did not answer.</small>}
      {data.isIncomplete && <small>The log is incomplete, and may lack a later use.</small>}
    </div>
  );
}

function Use({ secret, entry }: { secret: SecretView; entry: AuditEntry | undefined }): ReactNode {
  if (!entry) return <span className="muted">Not in the log</span>;
  // An earlier value may have been sealed to other hosts, so its host would look like a breach of this one's seal.
  if (isOfEarlierValue(entry, secret)) {
    return (
      <>
        <span className="muted">Not since it was set</span>
        <small>
          An earlier value: <Age time={entry.time} />
        </small>
      </>
    );
  }
  return (
    <>
      <Age time={entry.time} />{' '}
      <span className="muted">
        · <Text>{entry.host ?? ''}</Text>
      </span>
    </>
  );
}

/** A worker keeps a value for a second after it is replaced, so the time alone does not tell. */
function isOfEarlierValue({ time, secret, secretVersion }: AuditEntry, current: SecretView): boolean {
  return time < current.updatedAt || (secret === current.name && secretVersion !== current.version);
}
