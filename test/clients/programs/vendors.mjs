// Usage: vendors.mjs VENDOR day|refused
// Each vendor's own SDK, as its README uses it, with the placeholder from the environment.
import { EnvHttpProxyAgent, install, setGlobalDispatcher } from 'undici';

// Node 20's own fetch ignores the proxy's variables.
install();
setGlobalDispatcher(new EnvHttpProxyAgent());

const { env } = process;
const chat = { model: 'test', max_tokens: 9, messages: [{ role: 'user', content: 'Hi' }] };

async function joined(stream, pick) {
  let text = '';
  for await (const part of await stream) text += pick(part);
  return text;
}

const vendors = {
  async openai() {
    const client = new (await import('openai')).OpenAI();
    const { responses } = client;
    return {
      day: async () => [
        (await client.models.list()).data[0].id,
        (await client.chat.completions.create(chat)).choices[0].message.content,
        await joined(
          client.chat.completions.create({ ...chat, stream: true }),
          (part) => part.choices[0].delta.content,
        ),
        (await responses.retrieve((await responses.create({ input: 'Hi', background: true })).id)).output_text,
        (await client.embeddings.create({ model: 'test', input: 'Hi' })).data[0].embedding[0],
      ],
      refused: () => responses.create({ input: 'Hi', tools: [{ type: 'web_search' }] }),
    };
  },
  async anthropic() {
    const client = new (await import('@anthropic-ai/sdk')).Anthropic();
    return {
      day: async () => [
        (await client.models.list()).data[0].id,
        (await client.messages.countTokens(chat)).input_tokens,
        (await client.messages.create(chat)).content[0].text,
        await client.messages.stream(chat).finalText(),
      ],
      refused: () => client.messages.batches.list(),
    };
  },
  async gemini() {
    const { models } = new (await import('@google/genai')).GoogleGenAI({});
    const ask = { model: 'gemini-test', contents: 'Hi' };
    return {
      day: async () => [
        (await models.list()).page[0].name,
        (await models.generateContent(ask)).text,
        await joined(models.generateContentStream(ask), ({ text }) => text),
        (await models.countTokens(ask)).totalTokens,
        (await models.embedContent(ask)).embeddings[0].values[0],
      ],
      refused: () => models.generateContent({ ...ask, config: { tools: [{ googleSearch: {} }] } }),
    };
  },
  async tavily() {
    const client = (await import('@tavily/core')).tavily();
    return {
      day: async () => [(await client.search('Hi')).results[0].title],
      refused: () => client.extract(['https://example.test']),
    };
  },
  async slack() {
    const { App } = (await import('@slack/bolt')).default;
    const app = new App({ token: env.SLACK_BOT_TOKEN, signingSecret: 'made-up', deferInitialization: true });
    await app.init();
    const { client } = app;
    return {
      day: async () => [
        await joined(client.paginate('conversations.history', { channel: 'C1' }), (page) => page.messages[0].text),
        (await client.chat.postMessage({ token: env.SLACK_BOT_TOKEN, channel: 'C1', text: 'Done' })).message.text,
        (await client.reactions.add({ channel: 'C1', timestamp: '1.2', name: 'eyes' })).ok,
      ],
      refused: () => client.chat.postMessage({ channel: 'C2', text: 'Hi' }),
    };
  },
  async notion() {
    const client = new (await import('@notionhq/client')).Client({ auth: env.NOTION_TOKEN, logger() {} });
    const append = async () => (await client.blocks.children.append({ block_id: 'p3', children: [] })).results[0].id;
    return {
      day: async () => [
        (await client.search({ query: 'Hi' })).results[0].id,
        (await client.dataSources.query({ data_source_id: 'd1' })).results[0].id,
        (await client.pages.create({ parent: { page_id: 'p1' } })).id,
        (await client.blocks.delete({ block_id: await append() })).in_trash,
        (await client.comments.create({ parent: { page_id: 'p3' }, rich_text: [] })).id,
      ],
      refused: () => client.fileUploads.create({}),
    };
  },
  async linear() {
    const client = new (await import('@linear/sdk')).LinearClient({ apiKey: env.LINEAR_API_KEY });
    return {
      day: async () => [
        (await client.viewer).name,
        `[${(await client.viewer).calendarHash ?? ''}]`,
        (await client.teams()).nodes[0].key,
        (await client.issues()).nodes[0].title,
        (await client.createIssue({ teamId: 't1', title: 'Hello' })).success,
        (await client.createComment({ issueId: 'i1', body: 'Done' })).success,
      ],
      refused: () => client.deleteIssue('i1'),
    };
  },
  async stripe() {
    const Stripe = (await import('stripe')).default;
    const client = new Stripe(env.STRIPE_API_KEY, { httpClient: Stripe.createFetchHttpClient() });
    return {
      day: async () => [
        (await client.charges.list().autoPagingToArray({ limit: 9 })).map(({ id }) => id),
        (await client.customers.retrieve('cus_1')).id,
        (await client.refunds.create({ charge: 'ch_1', amount: 500 })).amount,
      ],
      refused: () => client.refunds.create({ charge: 'ch_1', amount: 501 }),
    };
  },
  async gmail() {
    const { auth: google, gmail } = await import('@googleapis/gmail');
    const { GOOGLE_APPLICATION_CREDENTIALS: keyFile, GMAIL_ACCESS_TOKEN: placeholder } = env;
    const auth = keyFile
      ? new google.JWT({
          keyFile,
          scopes: 'https://www.googleapis.com/auth/gmail.compose',
          subject: 'ann@example.test',
        })
      : new google.OAuth2({
          clientId: 'client',
          clientSecret: placeholder,
          credentials: { refresh_token: placeholder },
        });
    const { drafts, messages } = gmail({ version: 'v1', auth }).users;
    const [me, media] = [{ userId: 'me' }, { mimeType: 'message/rfc822', body: 'Subject: Hi\r\n\r\nHello' }];
    async function resumably() {
      const url = 'https://gmail.googleapis.com/upload/gmail/v1/users/me/drafts?uploadType=resumable';
      const { headers } = await auth.request({ method: 'POST', url, data: {} });
      return auth.request({ method: 'PUT', url: headers.get('location'), body: media.body });
    }
    return {
      day: async () => [
        (await messages.get({ ...me, id: (await messages.list(me)).data.messages[0].id })).data.snippet,
        (await drafts.create({ ...me, requestBody: { message: { raw: btoa(media.body) } } })).data.id,
        (await drafts.create({ ...me, requestBody: {}, media })).data.id,
        (await resumably()).data.id,
      ],
      refused: () => drafts.send({ ...me, requestBody: { id: 'r1' } }),
    };
  },
  async github() {
    const client = new (await import('@octokit/rest')).Octokit({ auth: env.GITHUB_TOKEN });
    const { actions, issues, pulls, rateLimit, repos } = client.rest;
    const repo = { owner: 'Acme', repo: 'App' };
    return {
      day: async () => [
        (await rateLimit.get()).data.rate.remaining,
        `[${(await repos.get(repo)).data.temp_clone_token}]`,
        (await client.paginate(issues.listForRepo, repo)).map(({ number }) => number),
        atob((await repos.getContent({ ...repo, path: 'src/main.ts' })).data.content),
        (await actions.listArtifactsForRepo(repo)).data.total_count,
        Buffer.from((await repos.downloadTarballArchive({ ...repo, ref: 'main' })).data),
        (await pulls.create({ ...repo, head: 'agent/fix', base: 'main', title: 'Fix' })).data.number,
        (await issues.createComment({ ...repo, issue_number: 3, body: 'Done' })).data.id,
      ],
      refused: () => pulls.merge({ ...repo, pull_number: 3 }),
    };
  },
};

const [vendor, what] = process.argv.slice(2);
const calls = await vendors[vendor]();
// A user is shown an error's message, and none of its other fields.
await calls[what]().then(
  (results) => process.stdout.write(results.join(' ')),
  (error) => {
    process.stderr.write(what === 'day' ? error.stack : error.message);
    process.exitCode = 1;
  },
);
