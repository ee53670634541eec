import { afterAll, beforeAll, expect, test } from 'vitest';
import { startGitServer } from '../support/git.ts';
import { startOrigin } from '../support/origin.ts';
import { KEY } from '../support/stage.ts';
import { service, startGuest } from './guest.ts';
import { debianTree } from './prepare.ts';

const API = 'api.github.com';
const GIT = 'https://github.com/acme/app.git';
let guest, git;

beforeAll(async () => {
  const repository = { name: 'app', owner: { login: 'acme' }, defaultBranchRef: { name: 'main' } };
  const handler = service(
    { authorization: `Bearer ${KEY}` },
    {
      'GET /user': { login: 'bot' },
      'POST /graphql': { data: { repository } },
      'POST /repos/acme/app/issues': ({ body }, response) => response.writeHead(201).end(body),
    },
  );
  git = await startGitServer({ hosts: ['github.com'], authorization: `Basic ${btoa(`x-access-token:${KEY}`)}` });
  guest = await startGuest(
    { [API]: await startOrigin({ hosts: [API], handler }), 'github.com': git },
    {
      credentials: {
        api: { secret: 'key', env: 'GH_TOKEN', inject: 'bearer' },
        git: { secret: 'key', inject: { basic: { user: 'x-access-token' } } },
      },
      rules: [
        { allow: `https://${API}/**`, credential: 'api' },
        { allow: `${GIT}/**`, credential: 'git' },
      ],
    },
  );
  await guest.copyIn(await debianTree(guest, ['gh', 'python3-requests']), '/home/user/tree');
  await guest.sh('sudo cp -rs ~/tree/usr /');
});
afterAll(() => guest?.close());

const USER = `https://${API}/user`;

test.for([
  ['curl', `curl -sS -H "Authorization: Bearer $GH_TOKEN" ${USER}`],
  ["Python's requests", `python3 -c 'import requests; print(requests.get("${USER}").text)'`],
  ["Node's fetch", `node -e 'fetch("${USER}").then((reply) => reply.text()).then(console.log)'`],
  ['gh api', 'gh api user'],
])('%s', async ([, command]) => {
  expect(JSON.parse(await guest.sh(command))).toEqual({ login: 'bot' });
  await guest.expectAudited({ host: API, path: '/user', secret: 'key', status: 200 });
});

test('git clones, and pushes 20 MiB', async () => {
  const commit = await guest.sh(`
    git clone -q ${GIT} && cd app
    head -c 20M /dev/urandom >large && git add large
    git -c user.name=Test -c user.email=test@example.test commit -qm Large
    git push -q origin HEAD:large && git rev-parse HEAD`);
  expect(git.git('acme/app.git', 'rev-parse', 'large')).toBe(commit);
  const paths = ['/acme/app.git/git-upload-pack', '/acme/app.git/git-receive-pack'];
  await guest.expectAudited(...paths.map((path) => ({ path, secret: 'key', status: 200 })));
});

test('gh posts, and clones by way of GraphQL', async () => {
  expect(await guest.sh('gh api repos/acme/app/issues -f title=Hello')).toBe('{"title":"Hello"}');
  expect(await guest.sh('gh repo clone acme/app by-gh -- --single-branch && cat by-gh/README')).toBe('hello');
  const paths = ['/repos/acme/app/issues', '/graphql', '/acme/app.git/git-upload-pack'];
  await guest.expectAudited(...paths.map((path) => ({ path, secret: 'key' })));
});
