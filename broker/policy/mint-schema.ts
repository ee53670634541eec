// The shape of a credential's `mint` and `consent`.
import { z } from 'zod';
import { hinted, list, mapping, parsedBy, section } from '../../core/yaml-schema.ts';
import { urlOf } from '../net/host.ts';
import { GOOGLE_TOKEN_URL, type AwsRoleMint, type Mint } from './mint-kinds.ts';
import { targetOf } from './pattern.ts';
import { flag, name, sentence, variable, word } from './schema-parts.ts';

const MAX_SCOPES = 100;
const MAX_ID_FIELDS = 4;
/** GitHub's own limit for a token. */
const MAX_REPOS = 500;

const urlText = sentence.regex(/^https:\/\/[^\s?#*]+$/i, 'Write one URL that starts with https://, without a query.');
const url = urlText.transform(parsedBy((text: string) => urlOf(targetOf('POST', text))));

export const repo = z.string().regex(/^[\w.-]{1,100}\/([\w.-]{1,100}|\*)$/, 'Write it like acme/app, or acme/*.');

const oauth2 = mapping({
  tokenUrl: url,
  clientId: word,
  clientAuth: z.enum(['basic', 'body', 'none']).default('basic'),
  refreshToken: name.optional(),
  scopes: list(sentence, MAX_SCOPES),
  params: section(z.record(name, word)),
  json: flag.optional(),
}).refine(({ clientAuth, refreshToken }) => clientAuth !== 'none' || refreshToken !== undefined, {
  error: 'A client without a secret needs a refresh token.',
  params: { fix: 'Name its secret under "refreshToken".' },
});

const mcp = mapping({ url, clientId: word.optional(), scopes: list(sentence, MAX_SCOPES) });

const field = z.string().regex(/^[\w.-]{1,128}$/, 'Give the name of a field, such as owner.user.id.');
const account = hinted(
  { required: ['id'] },
  mapping({
    url: url.optional(),
    id: list(field, MAX_ID_FIELDS).refine((fields) => fields.length > 0, {
      error: 'An account needs a field that tells it from others.',
      params: { fix: 'Name it under "id".' },
    }),
    name: field.optional(),
  }),
);

export const consentSchema = mapping({
  url,
  deviceUrl: url.optional(),
  // An issuer is compared as text, so it is not normalised.
  issuer: urlText.optional(),
  scopes: list(sentence, MAX_SCOPES),
  params: section(z.record(name, word)),
  account: account.optional(),
});

const githubApp = hinted(
  { required: ['appId', 'installationId', 'repos'] },
  mapping({
    apiUrl: url.default('https://api.github.com/'),
    appId: word,
    installationId: word.pipe(z.string().regex(/^\d+$/, "Give the number at the end of the installation's URL.")),
    repos: list(repo, MAX_REPOS).refine(
      (repos) => new Set(repos.map((each) => each.toLowerCase().split('/')[0])).size === 1,
      {
        error: 'A token needs the repositories that it is narrowed to, all of one owner.',
        params: { fix: 'Write "repos: [acme/app]", or "repos: acme/*" for all that the installation has.' },
      },
    ),
    permissions: section(z.record(name, z.enum(['read', 'write', 'admin']))),
    keyEnv: variable.optional(),
  }),
);

const google = hinted(
  { required: ['scopes'] },
  mapping({
    tokenUrl: url.default(GOOGLE_TOKEN_URL),
    scopes: list(sentence, MAX_SCOPES).refine((scopes) => scopes.length > 0, {
      error: 'A Google token needs its scopes.',
      params: { fix: 'List them under "scopes".' },
    }),
    subject: sentence.optional(),
    project: sentence.optional(),
  }),
);

const awsRole = mapping({
  arn: sentence.regex(/^arn:[\w-]+:iam::\d+:role\/\S+$/, 'Write it like arn:aws:iam::123456789012:role/agent.'),
  externalId: word.optional(),
  stsUrl: url.optional(),
});

const registry = hinted(
  { required: ['tokenUrl', 'service', 'user', 'repos'] },
  mapping({
    tokenUrl: url,
    service: word,
    user: word,
    repos: list(
      z
        .string()
        .regex(/^[a-z\d][a-z\d._/-]{0,254}$/, 'A token is for named repositories, such as acme/app, with no "*".'),
      MAX_SCOPES,
    ).refine((repos) => repos.length > 0, {
      error: "A registry's token needs its repositories.",
      params: { fix: 'List them under "repos".' },
    }),
  }),
);

/** The default of `stsUrl` depends on the credential's region. */
export type WrittenMint = Exclude<Mint, AwsRoleMint> | (Omit<AwsRoleMint, 'stsUrl'> & { stsUrl?: string });

export const mintSchema = mapping({
  oauth2: oauth2.optional(),
  mcp: mcp.optional(),
  githubApp: githubApp.optional(),
  google: google.optional(),
  awsRole: awsRole.optional(),
  registry: registry.optional(),
})
  .transform((kinds) => Object.entries(kinds).map(([kind, spec]) => ({ kind, ...spec }) as WrittenMint))
  .refine((mints) => mints.length === 1, {
    error: '"mint" must name one way of getting a token.',
    params: { fix: 'Use one of oauth2, mcp, githubApp, google, awsRole and registry.' },
  })
  .transform(([mint]) => mint);
