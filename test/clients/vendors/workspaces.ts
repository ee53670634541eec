// The services that hold a company's messages, pages, issues and payments.
import { generateKeyPairSync } from 'node:crypto';
import { jwtVerify } from 'jose';
import { Answer, mock, requiring } from './mock.ts';

const KEY = 'made-up-Zx81mQv7Lr0aTt5NcWb3HhYe';
const secrets = { key: KEY };

/** https://docs.slack.dev/apis/web-api: a token is a bearer or a field, and every error is a 200. */
const slack = {
  use: { preset: 'slack@2', secret: 'key', channels: 'C1', post: true },
  secrets: { key: `xoxb-${KEY}` },
  handler: mock(
    {
      'POST slack.com/api/auth.test': { ok: true, user_id: 'U1', bot_id: 'B1' },
      'POST slack.com/api/conversations.history': (_, { cursor }) => ({
        ok: true,
        messages: [{ text: cursor ? 'lo' : 'Hel' }],
        response_metadata: { next_cursor: cursor ? '' : 'bmV4dA==' },
      }),
      'POST slack.com/api/chat.postMessage': (_, { text }) => ({ ok: true, ts: '1.2', message: { text } }),
      'POST slack.com/api/reactions.add': { ok: true },
    },
    ({ headers }, { token }) => {
      const given = [headers.authorization?.replace('Bearer ', ''), token].filter(Boolean);
      const isKnown = given.length > 0 && given.every((each) => each === `xoxb-${KEY}`);
      return isKnown ? undefined : { ok: false, error: 'invalid_auth' };
    },
  ),
  output: 'Hello Done true',
};

const list = (...results) => ({ object: 'list', results, has_more: false, next_cursor: null });

/** https://developers.notion.com/reference, and the table of endpoints in @notionhq/client 5. */
const notion = {
  use: { preset: 'notion@2', secret: 'key', write: true, comment: true },
  secrets,
  handler: mock(
    {
      'POST api.notion.com/v1/search': list({ object: 'page', id: 'p1' }),
      'POST api.notion.com/v1/data_sources/d1/query': list({ object: 'page', id: 'p2' }),
      'POST api.notion.com/v1/pages': { object: 'page', id: 'p3' },
      'PATCH api.notion.com/v1/blocks/p3/children': list({ object: 'block', id: 'b1' }),
      'DELETE api.notion.com/v1/blocks/b1': { object: 'block', id: 'b1', in_trash: true },
      'POST api.notion.com/v1/comments': { object: 'comment', id: 'c1' },
    },
    ({ headers }) =>
      headers.authorization === `Bearer ${KEY}` && headers['notion-version']
        ? undefined
        : new Answer(401, { object: 'error', status: 401, code: 'unauthorized', message: 'API token is invalid.' }),
  ),
  output: 'p1 p2 p3 true c1',
};

const page = (...nodes) => ({ nodes, pageInfo: { hasNextPage: false, hasPreviousPage: false } });
const issue = { id: 'i1', title: 'Hello', reactions: [], sharedAccess: { sharedWithUsers: [] } };
const LINEAR = {
  viewer: { id: 'u1', name: 'Bot', calendarHash: 'opens-the-calendar' },
  teams: page({ id: 't1', key: 'ENG', pinnedResources: [], resourceSections: [] }),
  issues: page(issue),
  issueCreate: { success: true, issue },
  commentCreate: { success: true, comment: { id: 'c1' } },
};

/** https://linear.app/developers/graphql: a personal key is the whole header. The documents are @linear/sdk's own. */
const linear = {
  use: { preset: 'linear', secret: 'key', write: true, comment: true },
  secrets: { key: `lin_api_${KEY}` },
  handler: mock(
    {
      'POST api.linear.app/graphql'(_, { query }) {
        const [, field] = /\{\s*(\w+)/.exec(query);
        return { data: { [field]: LINEAR[field] } };
      },
    },
    requiring('authorization', `lin_api_${KEY}`, new Answer(401, { errors: [{ message: 'Authentication required' }] })),
  ),
  output: 'Bot [] ENG Hello true true',
};

/** https://docs.stripe.com/api: forms in, JSON out, and lists that go on after an id. */
const stripe = {
  use: { preset: 'stripe', secret: 'key', refundsUpTo: 500 },
  secrets: { key: `sk_test_${KEY}` },
  handler: mock(
    {
      'GET api.stripe.com/v1/charges': (_, { starting_after: after }) => ({
        object: 'list',
        data: [{ id: after ? 'ch_2' : 'ch_1', object: 'charge' }],
        has_more: !after,
      }),
      'GET api.stripe.com/v1/customers/cus_1': { id: 'cus_1', object: 'customer' },
      'POST api.stripe.com/v1/refunds': (_, { amount }) => ({ id: 're_1', object: 'refund', amount: Number(amount) }),
    },
    requiring('authorization', `Bearer sk_test_${KEY}`, new Answer(401, { error: { type: 'invalid_request_error' } })),
  ),
  output: 'ch_1,ch_2 cus_1 500',
};

const { publicKey, privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
const [TOKEN_URL, MAILBOX] = ['https://oauth2.googleapis.com/token', 'gmail/v1/users/me'];
const [ACCESS_TOKEN, ACCOUNT] = [`ya29.${KEY}`, 'agent@acme.example.test'];

/** https://developers.google.com/identity/protocols/oauth2/service-account and /web-server#offline */
async function googleToken(_, { grant_type: grant, assertion, ...client }) {
  const claims = { issuer: ACCOUNT, audience: TOKEN_URL, subject: 'ann@example.test', requiredClaims: ['scope'] };
  const { payload } = await jwtVerify(assertion, publicKey, { ...claims, algorithms: ['RS256'] }).catch(() => ({}));
  const isGranted =
    grant === 'refresh_token'
      ? [client.client_id, client.client_secret, client.refresh_token].join() === `client,${KEY},1//${KEY}`
      : grant === 'urn:ietf:params:oauth:grant-type:jwt-bearer' && payload?.exp - payload?.iat <= 3600;
  return isGranted
    ? { access_token: ACCESS_TOKEN, expires_in: 3599, token_type: 'Bearer' }
    : new Answer(400, { error: 'invalid_grant' });
}

/** https://developers.google.com/gmail/api/reference/rest and /gmail/api/guides/uploads */
const gmailHandler = mock(
  {
    'POST oauth2.googleapis.com/token': googleToken,
    [`GET gmail.googleapis.com/${MAILBOX}/messages`]: { messages: [{ id: 'm1' }] },
    [`GET gmail.googleapis.com/${MAILBOX}/messages/m1`]: { id: 'm1', snippet: 'Hello' },
    [`POST gmail.googleapis.com/${MAILBOX}/drafts`]: { id: 'r1' },
    [`POST gmail.googleapis.com/upload/${MAILBOX}/drafts`]: ({ url }, { uploadType }) =>
      uploadType === 'resumable'
        ? new Answer(200, '', { location: `https://gmail.googleapis.com${url}&upload_id=u1` })
        : { id: 'r2' },
    [`PUT gmail.googleapis.com/upload/${MAILBOX}/drafts`]: new Answer(201, { id: 'r3' }),
  },
  ({ headers: { host, authorization } }) =>
    host.startsWith('oauth2.') || authorization === `Bearer ${ACCESS_TOKEN}`
      ? undefined
      : new Answer(401, { error: { code: 401, status: 'UNAUTHENTICATED' } }),
);

const gmail = { handler: gmailHandler, program: 'gmail', output: 'Hello r1 r2 r3' };
const drafting = { preset: 'gmail@2', secret: 'key', draft: true };

const gmailAsUser = {
  ...gmail,
  use: { ...drafting, clientId: 'client', refreshToken: 'refresh' },
  secrets: { key: KEY, refresh: `1//${KEY}` },
};

const gmailAsService = {
  ...gmail,
  use: { ...drafting, subject: 'ann@example.test' },
  secrets: {
    key: JSON.stringify({
      type: 'service_account',
      client_email: ACCOUNT,
      private_key_id: 'k1',
      private_key: privateKey.export({ type: 'pkcs8', format: 'pem' }),
    }),
  },
};

export const WORKSPACES = { slack, notion, linear, stripe, gmailAsUser, gmailAsService };
