import type { ReactNode } from 'react';
import type { Page as EntryPage } from '../../../broker/audit/query/log.ts';
import type { SecretPage, SecretView } from '../../../broker/admin/views.ts';
import { auditLink } from '../audit/filters.ts';
import { useQuery } from '../lib/hooks.ts';
import { navigate, type Params, withParams } from '../lib/place.ts';
import { shownTenant } from '../lib/tenant.ts';
import { NameFilter } from '../ui/name-filter.tsx';
import { Badge, Link, moveBetweenRows, PageHeader } from '../ui/parts.tsx';
import { Empty, Loaded } from '../ui/states.tsx';
import { Age, Code, Text } from '../ui/text.tsx';

const REFRESH_MS = 30_000;
/** Each row asks the log for its last use, so a page is short. */
const PAGE_SIZE = '25';

export function SecretsPage({ params: { subject, lapsed, after } }: { params: Params }): ReactNode {
  const path = withParams('/v1/secrets', { subject, lapsed, after, limit: PAGE_SIZE });
  const query = useQuery<SecretPage>(path, { everyMs: REFRESH_MS });
  const linkWith = (changes: Params): string => withParams('/secrets', { subject, lapsed, ...changes });
  const isFiltered = Boolean(subject ?? lapsed);
  return (
    <>
      <PageHeader
        title="Secrets"
        about="The keys that the broker adds to requests. No value is ever sent to this page."
      />
      <div className="filters" role="search" aria-label="Filters">
        <NameFilter label="Subject" value={subject} apply={(id) => navigate(linkWith({ subject: id }))} />
        <label className="check">
          <input
            type="checkbox"
            checked={lapsed === 'true'}
            onChange={({ target }) => navigate(linkWith({ lapsed: target.checked ? 'true' : '' }))}
          />
          Only lapsed
        </label>
        {isFiltered && <Link href="/secrets">Clear filters</Link>}
      </div>
      <Loaded query={query}>
        {({ secrets, next }) => (
          <section className="card scrolls">
            {secrets.length === 0 ? (
              <Empty title={after ? 'No more secrets' : 'No secrets'}>
                {isFiltered ? 'None fits these filters.' : 'Store one with `outkey secret set NAME`.'}
              </Empty>
            ) : (
              <table aria-label="Secrets" onKeyDown={moveBetweenRows}>
                <thead>
                  <tr>
                    {['Name', 'Subject', 'Account', 'Version', 'Allowed hosts', 'Source', 'Last used'].map((title) => (
                      <th key={title}>{title}</th>
                    ))}
                    <th className="end">Review</th>
                  </tr>
                </thead>
                <tbody>
                  {secrets.map((secret) => (
                    <Row key={`${secret.name} ${secret.subject ?? ''}`} {...secret} />
                  ))}
                </tbody>
              </table>
            )}
            {(next ?? after) && (
              <footer className="row wide end">
                {after && <Link href={linkWith({})}>First</Link>}
                {next && <Link href={linkWith({ after: next })}>Next</Link>}
              </footer>
            )}
          </section>
        )}
      </Loaded>
    </>
  );
}

function Row({ name, subject, account, lapsedAt, version, hosts, source, updatedAt }: SecretView): ReactNode {
  const uses = { secret: `${shownTenant()}/${name}`, subject: subject ?? undefined };
  return (
    <tr>
      <th scope="row">
        <Code>{name}</Code>
      </th>
      <td className="subject">
        {subject === null ? (
          <span className="muted">Shared</span>
        ) : (
          <Link href={withParams('/secrets', { subject })}>
            <Text>{subject}</Text>
          </Link>
        )}
      </td>
      <td className="subject">
        {account && <Text>{account}</Text>}
        {lapsedAt && (
          <div className="muted">
            <Badge tone="bad">lapsed</Badge> <Age time={lapsedAt} />
          </div>
        )}
      </td>
      <td>
        {version}{' '}
        <span className="muted">
          · set <Age time={updatedAt} />
        </span>
      </td>
      <td>
        {hosts.length > 0 ? <Text>{hosts.join(', ')}</Text> : <span className="muted">Any host in a policy</span>}
      </td>
      <td>
        <Text>{source ?? 'Outkey'}</Text>
      </td>
      <td>
        <LastUse uses={uses} />
      </td>
      <td className="end">
        <Link data-row href={auditLink({ ...uses, range: 'all' })}>
          Where it was used
        </Link>
      </td>
    </tr>
  );
}

function LastUse({ uses }: { uses: Params }): ReactNode {
  const path = withParams('/v1/audit', { ...uses, verdict: 'allow', limit: '1' });
  const { data, failure } = useQuery<EntryPage>(path, { everyMs: REFRESH_MS });
  if (!data) return <span className="muted">{failure ? 'The log cannot be read' : '…'}</span>;
  const [last] = data.entries;
  if (!last) return <span className="muted">Not in the log</span>;
  return (
    <>
      <Age time={last.time} />{' '}
      <span className="muted">
        · <Text>{last.host ?? ''}</Text>
      </span>
    </>
  );
}
