// End users, and their consent.
import { setTimeout as sleep } from 'node:timers/promises';
import type { SubjectPage } from '../../broker/admin/views.ts';
import type {
  Connected,
  ConsentRequest,
  Polled,
  StartedConsent,
  StartedDeviceConsent,
  SubjectCredential,
} from '../../broker/consent/views.ts';
import type { SubjectSummary } from '../../broker/secrets/subjects.ts';
import { checkSubject } from '../../core/subject.ts';
import type { RemovedSubject } from '../../orchestrator/sandbox/access.ts';
import { type Cancellable, Resource } from './connection.ts';
import { queryOf, route } from './transport.ts';

export class Subjects extends Resource {
  /** Lists the subjects that have a secret. */
  async *list(options: Cancellable = {}): AsyncGenerator<SubjectSummary, void> {
    for await (const page of this.connection.pages<SubjectPage>('/v1/subjects', {}, options)) yield* page.subjects;
  }

  /** Says which of an applied policy's keys the subject has, lacks, or must connect again. */
  async credentials(
    subject: string,
    { policy, signal }: Cancellable & { policy: string },
  ): Promise<SubjectCredential[]> {
    const path = `${subjectPath(subject)}/credentials?${queryOf({ policy })}`;
    return (await this.connection.get<{ credentials: SubjectCredential[] }>(path, { signal })).credentials;
  }

  /** Cuts off all that works for the subject, now and later, and gives its sandboxes' ids. */
  async revoke(subject: string, reason: string, options?: Cancellable): Promise<string[]> {
    const path = `${subjectPath(subject)}/revoke`;
    return (await this.connection.send<{ sandboxes: string[] }>('POST', path, { reason }, options)).sandboxes;
  }

  async restore(subject: string, options?: Cancellable): Promise<void> {
    await this.connection.send('DELETE', `${subjectPath(subject)}/revoke`, undefined, options);
  }

  /** Destroys the subject's secrets, and cuts off the sandboxes that it has. */
  async remove(subject: string, options?: Cancellable): Promise<RemovedSubject> {
    return this.connection.send('DELETE', subjectPath(subject), undefined, options);
  }
}

/**
 * No call here gives a token. It goes from the provider into Outkey's store.
 *
 * @example
 * const { url } = await outkey.consents.start({ policy: 'assistant', credential: 'gmail', subject, redirectUrl });
 * // Later, in the handler of redirectUrl:
 * await outkey.consents.finish({ url: request.url, subject });
 */
export class Consents extends Resource {
  start({ signal, ...request }: ConsentRequest & Cancellable & { redirectUrl: string }): Promise<StartedConsent> {
    return this.connection.send('POST', '/v1/consents', request, { signal });
  }

  /** `url` is where the user came back to, and `subject` who your own session says that they are. */
  finish({ signal, ...callback }: Cancellable & { url: string; subject?: string | undefined }): Promise<Connected> {
    return this.connection.send('POST', '/v1/consents/callback', callback, { signal });
  }

  startDevice({ signal, ...request }: ConsentRequest & Cancellable): Promise<StartedDeviceConsent> {
    return this.connection.send('POST', '/v1/consents/device', request, { signal });
  }

  /** Resolves once the user has agreed, and rejects if they decline or the code expires. */
  waitForDevice(
    started: Pick<StartedDeviceConsent, 'id' | 'intervalSeconds'>,
    { signal }: Cancellable = {},
  ): Promise<Connected> {
    const poll = (): Promise<Polled> =>
      this.connection.send('POST', '/v1/consents/device/poll', { id: started.id }, { signal });
    return pollUntilConnected(poll, started.intervalSeconds, signal);
  }
}

export async function pollUntilConnected(
  poll: () => Promise<Polled>,
  firstSeconds: number,
  signal?: AbortSignal,
): Promise<Connected> {
  let polled: Polled = { state: 'pending', intervalSeconds: firstSeconds };
  while (polled.state === 'pending') {
    await sleep(1000 * polled.intervalSeconds, undefined, { signal }).catch(() => signal?.throwIfAborted());
    polled = await poll();
  }
  return polled;
}

/** The id is checked here, since `..` or an empty one would name another route. */
export function subjectPath(subject: string): string {
  return route`/v1/subjects/${checkSubject(subject)}`;
}
