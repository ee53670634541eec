// Calls one vendor's SDK as its README does. Listing the models lets the test's server go on with a stream.
const { env, argv, stdout } = process;
const print = (text) => stdout.write(`${text}\n`);
const ask = { model: 'test', max_tokens: 9, messages: [{ role: 'user', content: 'Hi' }] };

const calls = {
  async openai() {
    const client = new (await import('openai')).OpenAI();
    print((await client.chat.completions.create(ask)).choices[0].message.content);
    for await (const { choices } of await client.chat.completions.create({ ...ask, stream: true })) {
      print(choices[0].delta.content);
      if (choices[0].delta.content === 'Hel') await client.models.list();
    }
  },
  async anthropic() {
    const client = new (await import('@anthropic-ai/sdk')).Anthropic();
    print((await client.messages.create(ask)).content[0].text);
    for await (const { delta } of client.messages.stream(ask)) {
      if (delta) print(delta.text);
      if (delta?.text === 'Hel') await client.models.list();
    }
  },
  async slack() {
    const client = new (await import('@slack/web-api')).WebClient(env.SLACK_BOT_TOKEN);
    // Bolt passes the token with each call, which puts it in the form too.
    print((await client.chat.postMessage({ token: env.SLACK_BOT_TOKEN, channel: 'C1', text: 'Hello' })).message.text);
  },
  async notion() {
    const client = new (await import('@notionhq/client')).Client({ auth: env.NOTION_TOKEN });
    print((await client.search({ query: 'Hello' })).results[0].id);
  },
};

await calls[argv[2]]();
