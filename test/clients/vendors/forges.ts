// GitHub and GitLab.
import { generateKeyPairSync } from 'node:crypto';
import { jwtVerify } from 'jose';
import { Answer, file, mock, redirect } from './mock.ts';

const KEY = 'Zx81mQv7Lr0aTt5NcWb3HhYeZx81mQv7Lr0a';
const { publicKey, privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
const REPO = 'api.github.com/repos/Acme/App';

/** https://docs.github.com/en/rest/apps/apps#create-an-installation-access-token-for-an-app */
async function installationToken({ headers }, { repositories }) {
  const jwt = headers.authorization.replace('Bearer ', '');
  const { payload } = await jwtVerify(jwt, publicKey, { algorithms: ['RS256'] }).catch(() => ({}));
  const now = Date.now() / 1000;
  if (String(payload?.iss) !== '1' || payload.iat > now || payload.exp > now + 600) return new Answer(401);
  // A repository is named without its owner.
  if (repositories?.join() !== 'app') return new Answer(422);
  return new Answer(201, { token: `ghs_${KEY}`, expires_at: new Date(Date.now() + 3_600_000).toISOString() });
}

/** https://docs.github.com/en/rest, and /rest/using-the-rest-api/using-pagination-in-the-rest-api for the links. */
const githubHandler = mock(
  {
    'POST api.github.com/app/installations/7/access_tokens': installationToken,
    'GET api.github.com/': new Answer(200, {}, { 'x-oauth-scopes': 'repo, read:org' }),
    'POST api.github.com/graphql': { data: { viewer: { login: 'bot' } } },
    'GET api.github.com/rate_limit': { rate: { remaining: 5000 } },
    [`GET ${REPO}`]: { id: 42, full_name: 'acme/app', temp_clone_token: 'clones-the-repository' },
    [`GET ${REPO}/issues`]: new Answer(200, [{ number: 1 }], {
      link: '<https://api.github.com/repositories/42/issues?page=2>; rel="next"',
    }),
    'GET api.github.com/repositories/42/issues': [{ number: 2 }],
    [`GET ${REPO}/contents/src%2Fmain.ts`]: { encoding: 'base64', content: btoa('Hello') },
    [`GET ${REPO}/actions/artifacts`]: { total_count: 0, artifacts: [] },
    [`GET ${REPO}/tarball/main`]: redirect('https://codeload.github.com/acme/app/legacy.tar.gz/main?token=brief'),
    'GET codeload.github.com/acme/app/legacy.tar.gz/main': file('archive'),
    'GET raw.githubusercontent.com/acme/app/main/README': file('Hello'),
    [`POST ${REPO}/pulls`]: new Answer(201, { number: 3 }),
    [`POST ${REPO}/issues/3/comments`]: new Answer(201, { id: 4 }),
  },
  ({ headers: { host, authorization = '', 'user-agent': client }, url }) => {
    if (!client) return new Answer(403, 'Request forbidden by administrative rules.');
    const isKnown = new RegExp(`^(Bearer|token) gh[ps]_${KEY}$`).test(authorization);
    if (isKnown || host.startsWith('codeload.') || url.endsWith('/access_tokens')) return undefined;
    return host.startsWith('raw.') ? new Answer(404) : new Answer(401, { message: 'Bad credentials' });
  },
);

const opening = { preset: 'github@2', secret: 'key', repos: 'acme/app', repoIds: 42, pullRequests: true, issues: true };

export const github = {
  use: { ...opening, graphql: true },
  secrets: { key: `ghp_${KEY}` },
  handler: githubHandler,
  output: '5000 [] 1,2 Hello 0 archive 3 4',
};

export const githubAsApp = {
  ...github,
  program: 'github',
  use: { ...opening, appId: 1, installationId: 7 },
  secrets: { key: privateKey.export({ type: 'pkcs1', format: 'pem' }) },
};

const PROJECT = 'git.example.test/api/v4/projects/acme%2Fapp';
const item = (iid, title) => ({
  id: iid,
  iid,
  project_id: 42,
  title,
  state: 'opened',
  labels: [],
  author: {},
  references: { full: `acme/app!${iid}` },
});

/** https://docs.gitlab.com/api/rest/ and /api/rest/authentication/ */
export const gitlab = {
  use: { preset: 'gitlab', secret: 'key', url: 'https://git.example.test', projects: 'acme/app', issues: true },
  secrets: { key: `glpat-${KEY}` },
  handler: mock(
    {
      'GET git.example.test/api/v4/user': { id: 1, username: 'bot' },
      [`GET ${PROJECT}`]: { id: 42, path_with_namespace: 'acme/app', runners_token: 'registers-a-runner' },
      [`GET ${PROJECT}/issues`]: [item(1, 'Hello')],
      [`GET ${PROJECT}/issues/1`]: item(1, 'Hello'),
      [`GET ${PROJECT}/merge_requests`]: [item(2, 'Fix')],
      [`POST ${PROJECT}/issues/1/notes`]: new Answer(201, { id: 3 }),
    },
    ({ headers }) =>
      headers['private-token'] === `glpat-${KEY}` || headers.authorization === `Bearer glpat-${KEY}`
        ? undefined
        : new Answer(401, { message: '401 Unauthorized' }),
  ),
};
