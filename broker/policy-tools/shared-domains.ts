import { createRequire } from 'node:module';
import type * as Tldts from 'tldts';

/** Customers get names below these, though the Public Suffix List has only some of their subdomains, or none. */
const HOSTING = [
  'amazonaws.com',
  'amazonaws.com.cn',
  'on.aws',
  'azure.com',
  'windows.net',
  'googleusercontent.com',
  'run.app',
  'atlassian.net',
  'okta.com',
  'sharepoint.com',
  'zendesk.com',
];

/** Whether a stranger could get a name that a host pattern matches. */
export function isSharedDomain(pattern: string): boolean {
  const labels = pattern.split('.');
  const wildcard = labels.findLastIndex((label) => label.includes('*'));
  if (wildcard === -1) return false;
  const fixed = labels.slice(wildcard + 1).join('.');
  if (HOSTING.some((domain) => `.${fixed}`.endsWith(`.${domain}`))) return true;
  // The list is slow to load, and most policies have no wildcard.
  const { getDomain } = createRequire(import.meta.url)('tldts') as typeof Tldts;
  const owned = getDomain(pattern.replaceAll('*', 'wildcard'), { allowPrivateDomains: true });
  return owned === null || owned.length > fixed.length;
}
