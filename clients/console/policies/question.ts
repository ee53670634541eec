// A question about a request, and its answer. An answer is given out only for the form and the policy that are on screen.
import { useEffect, useState } from 'react';
import type { ExampleRequest } from '../../../broker/admin/views.ts';
import { parseHeaderLines } from '../../../broker/http/header-lines.ts';
import type { PolicyInForce } from '../../../broker/policy-tools/in-force.ts';
import type { Explanation } from '../../../broker/policy/explain.ts';
import { call, Failure, InDoubt, NoReply, route, toFailure } from '../lib/api.ts';
import type { Query } from '../lib/hooks.ts';
import type { Params } from '../lib/place.ts';

/** The form offers these in place of a method. */
export const GIT = 'git';
export const WEBSOCKET = 'WebSocket';
export const POSTGRES = 'PostgreSQL';

export type Form = Readonly<Record<'method' | 'url' | 'git' | 'headers' | 'body' | 'taints', string>>;

export interface Question {
  readonly form: Form;
  /** The form as it was sent, until it is edited. Each sending gives a new object. */
  readonly asked: Form | undefined;
  readonly wasAsked: boolean;
  edit(changes: Partial<Form>): void;
  ask(): void;
}

export type Answer = Pick<Query<Explanation>, 'data' | 'failure'>;

/** `method` and `url` fill in the form. */
export function useQuestion({ method = 'GET', url = '' }: Params): Question {
  const form = { method, url, git: 'fetch', headers: '', body: '', taints: '' };
  const [state, setState] = useState<Omit<Question, 'edit' | 'ask'>>({ form, asked: undefined, wasAsked: false });
  return {
    ...state,
    edit: (changes) => setState((last) => ({ ...last, form: { ...last.form, ...changes }, asked: undefined })),
    ask: () => setState((last) => ({ ...last, asked: { ...last.form }, wasAsked: true })),
  };
}

/** Asks again when the policy or the guardrails change. */
export function useExplanation({ data: policy, reload }: Query<PolicyInForce>, { asked }: Question): Answer {
  const [answer, setAnswer] = useState<Answer & { asked: Form; digest: string }>();
  const { name, digest } = policy ?? {};
  useEffect(() => {
    if (!asked || name === undefined || digest === undefined) return undefined;
    const over = new AbortController();
    const { signal } = over;
    const explain = async (): Promise<Explanation> =>
      call('POST', route`/v1/policies/${name}/explain`, { json: { ...exampleOf(asked), digest }, signal });
    const settle = (result: Answer): void => {
      if (signal.aborted) return;
      setAnswer({ ...result, asked, digest });
      if (result.failure?.code === 'conflict') reload();
    };
    explain().then(
      (data) => settle({ data }),
      // The question changes nothing, so a lost reply leaves no doubt.
      (error: unknown) => settle({ failure: error instanceof InDoubt ? new NoReply() : toFailure(error) }),
    );
    return () => over.abort();
  }, [asked, name, digest, reload]);
  return answer && answer.asked === asked && answer.digest === digest ? answer : {};
}

function exampleOf({ method, url, git, body, ...form }: Form): ExampleRequest {
  const headers = parseHeaderLines(form.headers.split('\n').filter((line) => line.trim() !== ''));
  if (!headers) {
    const message = 'A header is not a name, a colon and a value.';
    throw new Failure({ error: 'invalid_input', message, fix: 'Write each as `name: value`.' });
  }
  const common = { url: url.trim(), headers, whenTainted: form.taints.split(/[\s,]+/).filter(Boolean) };
  if (method === GIT) return { ...common, git: git.trim() };
  if (method === POSTGRES) return common;
  if (method === WEBSOCKET) return { ...common, method: 'GET', websocket: true };
  return { ...common, method, body: body || undefined };
}
