// The browser's notifications of new requests, for a person who asks for them.
import { useEffect, useRef } from 'react';
import type { ApprovalView } from '../../../broker/admin/views.ts';
import { withoutQuery } from '../../../broker/http/url.ts';
import { printable } from '../../../core/text.ts';
import { Failure } from '../lib/api.ts';
import { navigate } from '../lib/place.ts';
import { createStore } from '../lib/store.ts';
import { approvalLink, taskNameOf } from './wording.ts';

const KEY = 'outkey.notifications';
const MAX_CHARACTERS = 200;

export const wantsNotifications = createStore(stored());
// Other tabs follow the choice, and the person may take the permission back in the browser's settings.
for (const event of ['storage', 'focus']) addEventListener(event, () => wantsNotifications.set(stored()));

export async function chooseNotifications(isWanted: boolean): Promise<void> {
  if (isWanted) await prove();
  localStorage.setItem(KEY, String(isWanted));
  wantsNotifications.set(stored());
}

/** Notifies of the requests that come after the first answer. One notification serves all that come together. */
export function useNotifications(approvals: readonly ApprovalView[] | undefined): void {
  const seen = useRef<ReadonlySet<string>>(undefined);
  const shown = useRef<{ notification: Notification; ids: string[] }>(undefined);
  useEffect(() => {
    if (!approvals) return;
    const fresh = approvals.filter(({ id }) => seen.current?.has(id) === false);
    const waiting = (seen.current = new Set(approvals.map(({ id }) => id)));
    if (!shown.current?.ids.some((id) => waiting.has(id))) shown.current?.notification.close();
    const [first] = fresh;
    if (!first || !wantsNotifications.get()) return;
    shown.current?.notification.close();
    shown.current = { notification: notify(first, fresh.length - 1), ids: fresh.map(({ id }) => id) };
  }, [approvals]);
}

/** A locked screen may show this, so it has no query. */
function notify(approval: ApprovalView, more: number): Notification {
  const request = printable(`${approval.method} ${withoutQuery(approval.url)}`);
  const body = request.length > MAX_CHARACTERS ? `${request.slice(0, MAX_CHARACTERS)}…` : request;
  const title = `${taskNameOf(approval)} asks for approval${more > 0 ? `, and ${more} more wait` : ''}`;
  // The tag keeps several tabs from showing one request twice.
  const notification = new Notification(title, { body, tag: approval.id });
  notification.addEventListener('click', () => {
    focus();
    navigate(approvalLink(approval.id));
  });
  return notification;
}

/** Phones grant the permission and then refuse a page's notifications, so one is shown to find out. */
async function prove(): Promise<void> {
  try {
    if ((await Notification.requestPermission()) !== 'granted') throw new Error('The permission was refused.');
    void new Notification('Outkey will notify you of new requests', { body: 'Keep a tab of the console open.' });
  } catch {
    const fix = "Allow them in the browser's settings for this site. On a phone, use the approval webhook.";
    throw new Failure({ error: 'permission_denied', message: 'This browser does not show notifications.', fix });
  }
}

function stored(): boolean {
  return localStorage.getItem(KEY) === 'true' && Notification.permission === 'granted';
}
