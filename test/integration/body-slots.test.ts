// Keys that travel in a form, in JSON or in the path.
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startOrigin } from '../support/origin.ts';
import { startProtocolStage } from '../support/protocol-stage.ts';
import { KEY } from '../support/stage.ts';

const SLOTS = {
  slack: ['bearer', { form: 'token' }],
  search: { json: 'api_key' },
  hooks: { path: '/services/*/{secret}' },
};
const hostOf = (name) => `${name}.example.test`;
const JSON_TYPE = ['-H', 'content-type: application/json; charset=utf-8'];
let origin, stage, placeholder;

beforeAll(async () => {
  const names = Object.keys(SLOTS);
  origin = await startOrigin({
    hosts: names.map(hostOf),
    handler: ({ url, body }, response) => response.end(`${url} ${body}`),
  });
  stage = await startProtocolStage(origin.ca, Object.fromEntries(names.map((name) => [hostOf(name), origin.address])), {
    credentials: Object.fromEntries(names.map((name) => [name, { secret: 'key', env: 'KEY', inject: SLOTS[name] }])),
    rules: names.map((name) => ({ allow: `https://${hostOf(name)}/**`, credential: name })),
  });
  placeholder = stage.broker.env.KEY;
});
afterAll(() => stage.close().finally(() => origin.close()));

describe.for(['--http1.1', '--http2'])('over %s', (version) => {
  async function send(name, path, body, ...flags) {
    origin.requests.length = 0;
    const data =
      body === undefined
        ? []
        : [
            '--data-binary',
            `@${stage.home.write('body', Buffer.isBuffer(body) ? body : body.replaceAll('PH', placeholder))}`,
          ];
    const answer = await stage.broker.curl(
      version,
      ...data,
      ...flags,
      `https://${hostOf(name)}${path.replace('PH', placeholder)}`,
    );
    const [seen] = origin.requests;
    return { ...answer, seen, sent: seen && String(seen.body).replaceAll(KEY, 'KEY').replaceAll(placeholder, 'PH') };
  }

  test('C3: the header and the declared form field are filled, another field is not, and the length is right', async () => {
    const { seen, sent, body } = await send(
      'slack',
      '/api',
      'token=PH&text=PH&a=%20+b',
      '-H',
      `authorization: Bearer ${placeholder}`,
      '-H',
      'expect: 100-continue',
    );
    expect([seen.headers.authorization, sent]).toEqual([`Bearer ${KEY}`, 'token=KEY&text=PH&a=%20+b']);
    expect(body).not.toContain(KEY);

    const empty = await send('slack', '/api', 'text=hi&token=', '-H', 'transfer-encoding: chunked');
    expect([empty.sent, empty.seen.headers.authorization]).toEqual(['text=hi&token=KEY', undefined]);
    expect(empty.seen.headers['content-length']).toBe(String(empty.seen.body.length));

    const neither = await send('slack', '/api', 'text=hi');
    expect([neither.sent, neither.seen.headers.authorization]).toEqual(['text=hi', `Bearer ${KEY}`]);
  });

  test.for([
    [
      '{ "n": 1.0e3, "api_key" : "PH", "q": "é PH", "x": {"api_key": "PH"} }',
      '{ "n": 1.0e3, "api_key" : "KEY", "q": "é PH", "x": {"api_key": "PH"} }',
    ],
    ['{"q":1}', '{"api_key":"KEY","q":1}'],
    ['{}', '{"api_key":"KEY"}'],
    ['{"api_key":null}', '{"api_key":"KEY"}'],
    ['["PH"]', '["PH"]'],
  ])('the JSON %s is sent as %s', async ([body, sent]) => {
    expect((await send('search', '/', body, ...JSON_TYPE)).sent).toBe(sent);
  });

  test('a path is filled at its slot only, and the log has the placeholder', async () => {
    const { seen, body } = await send('hooks', `/services/T1/PH/${version}`);
    expect([seen.url, body]).toEqual([`/services/T1/${KEY}/${version}`, `/services/T1/${placeholder}/${version} `]);
    expect(await stage.entriesFor(`/services/T1/${placeholder}/${version}`)).toMatchObject([
      { secret: 'key', status: 200 },
    ]);
    expect((await send('hooks', '/services/../PH')).seen.url).toBe(`/services/../${placeholder}`);
    expect((await send('hooks', '/other/T1/PH')).seen.url).toBe(`/other/T1/${placeholder}`);
  });

  test.for([
    ['a foreign key in a form', 'slack', '/', 'token=theirs', [], 'foreign_key'],
    [
      'a second, foreign key in JSON',
      'search',
      '/',
      '{"api_key":"PH","API_\\u004bEY":"theirs"}',
      JSON_TYPE,
      'foreign_key',
    ],
    ['a foreign key in a list', 'search', '/', '{"api_key":["theirs"]}', JSON_TYPE, 'foreign_key'],
    ['a foreign key in a path', 'hooks', '/services/T1/theirs', undefined, [], 'foreign_key'],
    ['the same, spelt otherwise', 'hooks', '//%73ervices/T1/theirs', undefined, [], 'foreign_key'],
    ['JSON that only a lenient server reads', 'search', '/', "{api_key:'theirs'}", JSON_TYPE, 'unsupported_request'],
    [
      'JSON nested without end',
      'search',
      '/',
      `{"a":${'['.repeat(200_000)}${']'.repeat(200_000)}}`,
      JSON_TYPE,
      'unsupported_request',
    ],
    [
      'two content types',
      'slack',
      '/',
      'token=theirs',
      ['-H', 'content-type: text/plain', '-H', 'content-type: application/x-www-form-urlencoded'],
      'unsupported_request',
    ],
    [
      'a compressed form',
      'slack',
      '/',
      gzipSync('token=theirs'),
      ['-H', 'content-encoding: gzip'],
      'unsupported_request',
    ],
    ['a form past the limit', 'slack', '/', 'a'.repeat(2 ** 20 + 1), [], 'body_too_large'],
    [
      'the same, with no length',
      'slack',
      '/',
      'a'.repeat(2 ** 20 + 1),
      ['-H', 'transfer-encoding: chunked'],
      'body_too_large',
    ],
  ])('%s is refused', async ([, name, path, body, flags, error]) => {
    const answer = await send(name, path, body, ...flags);
    expect([JSON.parse(answer.body).error, answer.seen]).toEqual([error, undefined]);
  });
});
