// Has oauth4webapi make its calls as the authority makes its own, and never with Node's `fetch`.
import * as oauth from 'oauth4webapi';
import { describeRefusal, errorOf, isRefusal } from '../mint/issuer-errors.ts';
import { MintFault } from '../mint/minter.ts';
import type { Send } from '../outbound.ts';

type Fetch = (
  url: string,
  init: { method: string; headers: Record<string, string>; body?: unknown },
) => Promise<Response>;

/** The provider said no. `code` is its own word, and must not be shown. */
export class ProviderRefusal extends MintFault {
  readonly code: string | undefined;
  readonly status: number;

  constructor(message: string, code: string | undefined, status = 400) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** Gives the library's option. A refusal is thrown here, since the library's own errors would hold the reply. */
export function through(send: Send): { [oauth.customFetch]: Fetch } {
  return {
    async [oauth.customFetch](url, { method, headers, body }) {
      const form = body instanceof URLSearchParams ? body.toString() : undefined;
      const reply = await send({ method: method === 'POST' ? 'POST' : 'GET', url, headers, body: form });
      if (isRefusal(reply)) throw new ProviderRefusal(describeRefusal(url, reply), errorOf(reply), reply.status);
      return new Response(reply.text, { headers: { 'content-type': 'application/json' } });
    },
  };
}
