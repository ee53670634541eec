import type { ReactNode } from 'react';
import type { SecretPage, SecretView } from '../../../broker/admin/views.ts';
import { auditLink } from '../audit/filters.ts';
import { useQuery } from '../lib/hooks.ts';
import { navigate, type Params, withParams } from '../lib/place.ts';
import { NameFilter } from '../ui/name-filter.tsx';
import { Badge, Link, moveBetweenRows, PageHeader } from '../ui/parts.tsx';
import { Empty, Loaded } from '../ui/states.tsx';
import { Age, Code, Text } from '../ui/text.tsx';
import { entriesOf, LastUse } from './last-use.tsx';

const REFRESH_MS = 3000;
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
              <table className="secrets" aria-label="Secrets" onKeyDown={moveBetweenRows}>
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
                    <Row key={`${secret.name} ${secret.subject ?? ''}`} secret={secret} />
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

function Row({ secret }: { secret: SecretView }): ReactNode {
  const { name, subject, account, lapsedAt, version, hosts, source, updatedAt } = secret;
  return (
    <tr>
      <th scope="row">
        <Code>{name}</Code>
      </th>
      <td className="subject" data-label="Subject">
        {subject === null ? (
          <span className="muted">Shared</span>
        ) : (
          <Link href={withParams('/secrets', { subject })}>
            <Text>{subject}</Text>
          </Link>
        )}
      </td>
      <td className="subject" data-label="Account">
        {account && <Text>{account}</Text>}
        {lapsedAt && (
          <div className="muted">
            <Badge tone="bad">lapsed</Badge> <Age time={lapsedAt} />
          </div>
        )}
      </td>
      <td data-label="Version">
        {version}{' '}
        <span className="muted">
          · set <Age time={updatedAt} />
        </span>
      </td>
      <td data-label="Allowed hosts">
        {hosts.length > 0 ? <Text>{hosts.join(', ')}</Text> : <span className="muted">Any host in a policy</span>}
      </td>
      <td data-label="Source">
        <Text>{source ?? 'Outkey'}</Text>
      </td>
      <td data-label="Last used">
        <LastUse secret={secret} />
      </td>
      <td className="end">
        <Link data-row href={auditLink({ ...entriesOf(secret), range: 'all' })}>
          Where it was used
        </Link>
      </td>
    </tr>
  );
}
