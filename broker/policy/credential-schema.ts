// The shape of a credential.
import { z } from 'zod';
import { invalidPolicy } from '../../core/errors.ts';
import {
  chosenBy,
  described,
  hasKey,
  hinted,
  list,
  mapping,
  parsedBy,
  section,
  writtenAs,
} from '../../core/yaml-schema.ts';
import { isReservedHeader } from '../http/message.ts';
import { stsUrlFor } from '../inject/aws-hosts.ts';
import type { Injection } from '../inject/kinds.ts';
import { limitKeys, tokensKey } from './limit-schema.ts';
import type { Mint } from './mint-kinds.ts';
import { consentSchema, mintSchema, type WrittenMint } from './mint-schema.ts';
import type { Credential } from './model.ts';
import { isPostgresName, NAME_DEMAND } from './postgres.ts';
import { flag, name, variable } from './schema-parts.ts';

const MAX_SLOTS = 8;
const MAX_VARIABLES = 16;
const MAX_REDACTED = 32;

const headerText = z.string().regex(/^[ -~]{0,256}$/, 'Use up to 256 printable ASCII characters.');

const headerName = z
  .string()
  .regex(/^[\w-]{1,64}$/, 'Give the name of a header, such as x-api-key.')
  .refine((header) => !isReservedHeader(header.toLowerCase()), {
    error: 'This header frames or routes the request, and cannot carry a secret.',
    params: { fix: 'Name the header that the service reads its key from.' },
  });

const basic = mapping({
  user: headerText.regex(/^[^:]*$/, 'Remove the colon: it ends the user name.').optional(),
  password: headerText.optional(),
}).refine(({ user, password }) => (user === undefined) !== (password === undefined), {
  error: 'Basic needs exactly one of "user" and "password": the secret is the other half.',
  params: { fix: 'Write { user: bot }, or { password: "" } if the secret is the user name.' },
});

const field = z.string().regex(/^[\w.-]{1,64}$/, 'Give the name of a parameter or field, such as key.');
const subprotocol = z
  .string()
  .regex(/^[\w.-]{1,128}$/, 'Give what comes before the key, such as "openai-insecure-api-key.".');
const path = z
  .string()
  .max(256)
  .regex(/^(\/([\w.-]+|\*))*\/[\w.-]*\{secret\}$/, 'Write the path up to the key, such as "/services/*/*/{secret}".');

/** The kinds of slot, by the key that names each. A mapping with none of these keys is a header. */
const KINDS: Record<string, z.ZodType<Injection>> = {
  basic: mapping({ basic }).transform((spec) => ({ kind: 'basic', ...spec.basic })),
  query: mapping({ query: field }).transform((spec) => ({ kind: 'query', name: spec.query })),
  form: mapping({ form: field }).transform((spec) => ({ kind: 'form', name: spec.form })),
  json: mapping({ json: field }).transform((spec) => ({ kind: 'json', name: spec.json })),
  path: mapping({ path }).transform((spec) => ({ kind: 'path', template: spec.path })),
  subprotocol: mapping({ subprotocol }).transform((spec) => ({ kind: 'subprotocol', prefix: spec.subprotocol })),
};

const headerKeys = { header: headerName, prefix: headerText.default('') };
/** The other kinds' keys are listed so that a misspelling of one is recognised. */
const otherKeys = Object.fromEntries([...Object.keys(KINDS), 'postgres'].map((key) => [key, z.never().optional()]));
const header: z.ZodType<Injection> = mapping({ ...otherKeys, ...headerKeys }).transform((spec) => ({
  kind: 'header',
  name: spec.header.toLowerCase(),
  spelling: spec.header,
  prefix: spec.prefix,
}));

const bearer: z.ZodType<Injection> = writtenAs(z.enum(['bearer', 'Bearer']))
  .refine((word) => typeof word === 'string' && word.toLowerCase() === 'bearer', {
    error: '"inject" must say where the secret goes.',
    params: {
      fix: 'Write bearer, { header: x-api-key }, { basic: { user: bot } }, { query: key }, { postgres: { user: app } } or sigv4.',
    },
  })
  .transform(() => ({ kind: 'bearer' }));

const injection = hinted(
  { id: 'slot' },
  chosenBy<Injection>([bearer, mapping(headerKeys), ...Object.values(KINDS)], (value) => {
    const named = Object.entries(KINDS).find(([key]) => hasKey(value, key));
    if (named) return named[1];
    return typeof value === 'object' && value !== null ? header : bearer;
  }),
);

type Transmission = Pick<Credential, 'inject' | 'sigv4' | 'postgres'>;

const scopePart = z.string().regex(/^[\w-]{1,64}$/, 'Give a name such as eu-west-1 or s3.');
const scope = section(mapping({ region: scopePart.optional(), service: scopePart.optional() }));
const sigv4 = hinted({ required: ['sigv4'] }, mapping({ sigv4: scope }));

const role = z.string().refine(isPostgresName, {
  error: `A role's name is ${NAME_DEMAND}.`,
  params: { fix: 'Write it as the server lists it.' },
});
const postgres = mapping({ postgres: mapping({ user: described('The role that the broker logs in as.', role) }) });

const injections = z.array(injection).min(1).max(MAX_SLOTS);

const transmission = chosenBy<Transmission>(
  [injection, injections, z.enum(['sigv4', 'SigV4']), sigv4, postgres],
  (value) => {
    if (hasKey(value, 'postgres')) return postgres.transform((spec) => ({ inject: [], ...spec }));
    if (typeof value === 'string' && value.toLowerCase() === 'sigv4') return z.unknown().transform(() => SIGNED);
    if (hasKey(value, 'sigv4')) return sigv4.transform((spec) => ({ inject: [], ...spec }));
    const slots = Array.isArray(value) ? injections : injection.transform((one) => [one]);
    return slots.transform((inject) => ({ inject }));
  },
);

const SIGNED: Transmission = { inject: [], sigv4: {} };
const DEFAULT_TRANSMISSION: Readonly<Record<Mint['kind'], Transmission>> = {
  oauth2: { inject: [{ kind: 'bearer' }] },
  mcp: { inject: [{ kind: 'bearer' }] },
  google: { inject: [{ kind: 'bearer' }] },
  githubApp: { inject: [{ kind: 'bearer' }, { kind: 'basic', user: 'x-access-token' }] },
  awsRole: SIGNED,
  registry: { inject: [{ kind: 'bearer' }] },
};

const replyField = z
  .string()
  .regex(/^[\w-]{1,64}$/, 'Give the name of one field, without dots, such as client_secret.');

/** A preset's `use` takes these too, and gives them to each of its credentials. */
export const inheritedKeys = {
  ...limitKeys,
  ...tokensKey,
  perSubject: described("Sends the secret of the sandbox's subject, and counts for each subject.", flag.optional()),
};

const written = mapping({
  secret: described('A name that `outkey secret set` stores.', name.optional()),
  env: described('Variables in which the guest finds a placeholder.', list(variable, MAX_VARIABLES)),
  inject: described('Where the secret goes.', transmission.optional()),
  mint: described('How the secret buys a token, which is sent in its place.', mintSchema.optional()),
  consent: described('Where `outkey connect` asks a user for the refresh token.', consentSchema.optional()),
  certificate: described('The secret that holds a client certificate and its key.', name.optional()),
  redact: described('Fields of JSON replies that hold a credential, and are emptied.', list(replyField, MAX_REDACTED)),
  ...inheritedKeys,
});

type Written = z.output<typeof written>;

export const credentialSchema = written.transform(parsedBy(complete));

type Completed = Omit<Written, 'inject' | 'mint'> & Transmission & { secret: string; mint?: Mint };

function complete({ inject, mint, ...spec }: Written): Completed {
  const { certificate } = spec;
  const forHttp = { mint, consent: spec.consent, certificate, redact: spec.redact[0], tokens: spec.tokens };
  const [misfit] = (inject?.postgres && Object.entries(forHttp).find(([, value]) => value !== undefined)) ?? [];
  if (misfit) throw invalidPolicy(`A PostgreSQL login has only a password, and no "${misfit}".`, 'Remove that key.');
  if (spec.consent && !(mint?.kind === 'oauth2' && mint.refreshToken !== undefined)) {
    const fix = 'Give "mint" an "oauth2" with a "refreshToken". With "mcp", leave "consent" out.';
    throw invalidPolicy('A consent needs a secret to store its refresh token in.', fix);
  }
  const isOneSecret = mint?.kind === 'oauth2' && mint.clientAuth !== 'none' && mint.refreshToken === spec.secret;
  if (isOneSecret && spec.secret !== undefined && (spec.consent ?? spec.perSubject))
    throw invalidPolicy('The client secret and the refresh token have one name.', 'Give "refreshToken" another.');
  if (certificate !== undefined && spec.secret === undefined && !inject && !mint) {
    return { ...spec, secret: certificate, inject: [] };
  }
  const secret = spec.secret ?? (mint?.kind === 'oauth2' && mint.clientAuth === 'none' ? mint.refreshToken : undefined);
  if (secret === undefined) throw invalidPolicy('"secret" is missing.', 'Name one that `outkey secret set` stores.');
  const chosen = inject ?? (mint && DEFAULT_TRANSMISSION[mint.kind]);
  if (!chosen) throw invalidPolicy('"inject" is missing.', 'Say where the secret goes, such as "inject: bearer".');
  if (mint && (mint.kind === 'awsRole') !== (chosen.sigv4 !== undefined)) {
    throw invalidPolicy('Only the keys of an AWS role can sign, and they can do nothing else.', 'Remove "inject".');
  }
  return { ...spec, ...chosen, secret, ...(mint && { mint: withIssuer(mint, chosen) }) };
}

function withIssuer(mint: WrittenMint, { sigv4: scoped }: Transmission): Mint {
  return mint.kind === 'awsRole' ? { ...mint, stsUrl: mint.stsUrl ?? stsUrlFor(mint.arn, scoped?.region) } : mint;
}
