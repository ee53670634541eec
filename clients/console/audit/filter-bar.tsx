import type { ReactNode } from 'react';
import type { Summary } from '../../../broker/audit/query/summary.ts';
import { formatTime } from '../lib/format.ts';
import { navigate, type Params } from '../lib/place.ts';
import { NameFilter } from '../ui/name-filter.tsx';
import { Link } from '../ui/parts.tsx';
import { auditLink, isFiltered, rangeOf, RANGES } from './filters.ts';

interface Props {
  params: Params;
  summary: Summary | undefined;
  isLive: boolean;
  setLive(isLive: boolean): void;
}

export function FilterBar({ params, summary, isLive, setLive }: Props): ReactNode {
  const change = (changes: Params): void => navigate(auditLink(params, changes));
  const { sandbox, subject, host, secret, since, until, descendants, shared = '', verdict = '' } = params;
  const range = rangeOf(params);
  return (
    <div className="filters" role="search" aria-label="Filters">
      <select
        aria-label="Time"
        value={range ?? ''}
        onChange={({ target }) => change({ range: target.value, since: '', until: '' })}
      >
        {!range && (
          <option value="">{`${since ? inUtc(since) : 'The start'} to ${until ? inUtc(until) : 'now'}`}</option>
        )}
        {Object.entries(RANGES).map(([name, { label }]) => (
          <option key={name} value={name}>
            {label}
          </option>
        ))}
      </select>
      <NameFilter
        label="Sandbox"
        value={sandbox}
        known={summary?.sandboxes}
        apply={(name) => change({ sandbox: name, descendants: name && 'true' })}
      />
      {sandbox && (
        <label className="check">
          <input
            type="checkbox"
            checked={descendants === 'true'}
            onChange={({ target }) => change({ descendants: target.checked ? 'true' : '' })}
          />
          With branches
        </label>
      )}
      <NameFilter label="Subject" value={subject} apply={(id) => change({ subject: id })} />
      <NameFilter label="Host" value={host} known={summary?.hosts} apply={(name) => change({ host: name })} />
      <NameFilter
        label="Secret"
        value={secret}
        known={summary?.secrets}
        apply={(name) => change({ secret: name, shared: '' })}
      />
      {secret && (
        <select aria-label="Whose secret" value={shared} onChange={({ target }) => change({ shared: target.value })}>
          <option value="">Shared or a subject's</option>
          <option value="true">Shared</option>
          <option value="false">A subject's own</option>
        </select>
      )}
      <select
        aria-label="Verdict"
        value={verdict}
        onChange={({ target }) => change({ verdict: target.value, results: '' })}
      >
        <option value="">Any verdict</option>
        <option value="allow">Allowed</option>
        <option value="deny">Denied</option>
      </select>
      {isFiltered(params) && <Link href={auditLink({ range })}>Clear filters</Link>}
      <label className="check hint">
        <input type="checkbox" checked={isLive} onChange={({ target }) => setLive(target.checked)} />
        Live
      </label>
    </div>
  );
}

/** An address may have a time in any zone, or one that the daemon will refuse. */
function inUtc(time: string): string {
  return Number.isNaN(Date.parse(time)) ? time : formatTime(new Date(time).toISOString());
}
