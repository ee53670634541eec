// The form of error that each client shows its user. Most would show only a status, or a code without its reason.
import { type RequestHead, valuesOf } from '../../http/message.ts';

const MAX_STATUS_TEXT = 512;

interface Refused {
  readonly status: number;
  readonly code: string;
  /** The whole refusal in one line. */
  readonly line: string;
}

/** How a reply differs from the usual refusal. */
interface ErrorForm {
  readonly status?: number;
  readonly statusText?: string;
  readonly headers?: Record<string, string>;
  readonly json?: object;
  readonly text?: string;
}

interface Client {
  /** Matches the User-Agent, or else the request has `header`. */
  readonly agent?: RegExp;
  readonly header?: string;
  readonly form: (refused: Refused) => ErrorForm;
}

const errorObject = ({ code, line }: Refused): ErrorForm => ({
  json: { error: { type: 'invalid_request_error', code, message: line } },
});

const CLIENTS: readonly Client[] = [
  // Stripe's and OpenAI's SDKs take `error` for an object. Anthropic's come from the same generator as OpenAI's.
  { header: 'x-stripe-client-user-agent', form: errorObject },
  { header: 'x-stainless-lang', form: errorObject },
  {
    header: 'x-goog-api-client',
    form: ({ status, code, line }) => ({ json: { error: { code: status, status: code, message: line } } }),
  },
  // Slack's own errors come in a 200. At any other status, its Node SDK tries again for half an hour.
  {
    agent: /@slack:web-api\/|\bslackclient\//,
    form: ({ line }) => ({ status: 200, json: { ok: false, error: line } }),
  },
  // Notion's SDKs drop a message whose code they do not know.
  {
    header: 'notion-version',
    form: ({ status }) => ({
      json: { object: 'error', code: status === 429 ? 'rate_limited' : 'restricted_resource' },
    }),
  },
  // This is Tavily's header.
  { header: 'x-client-source', form: ({ line }) => ({ json: { detail: { error: line } } }) },
  // Container engines show only the messages of the Distribution API's own errors.
  {
    agent: /^(docker|containerd|buildkit|containers|skopeo)\//i,
    form: ({ status, line }) => ({
      json: { details: line, errors: [{ code: status === 429 ? 'TOOMANYREQUESTS' : 'DENIED', message: line }] },
    }),
  },
  { agent: /^npm\//, form: ({ line }) => ({ json: { error: line } }) },
  { agent: /^cargo[ /]/, form: ({ line }) => ({ json: { errors: [{ detail: line }] } }) },
  { agent: /\bhf_hub\//, form: ({ line }) => ({ headers: { 'x-error-message': ascii(line) } }) },
  // These show the status line, and nothing of the body.
  { agent: /^(Apache-Maven|Gradle|pip|Debian APT-HTTP)\//, form: ({ line }) => ({ statusText: ascii(line) }) },
];

/** A module proxy's paths. The go command has no User-Agent of its own, and shows only plain text. */
const GO_PROXY_PATH = /\/@(v\/[^/]+|latest)$|\/lookup\/[^@]+@v/;

export function errorFormOf({ headers, path }: RequestHead): Client['form'] | undefined {
  const userAgent = valuesOf(headers, 'user-agent').join();
  if (userAgent.startsWith('Go-http-client/') && GO_PROXY_PATH.test(path)) return ({ line }) => ({ text: line });
  return CLIENTS.find(({ agent, header }) => agent?.test(userAgent) ?? headers.some(({ name }) => name === header))
    ?.form;
}

function ascii(line: string): string {
  return line.replace(/[^ -~]/g, '?').slice(0, MAX_STATUS_TEXT);
}
