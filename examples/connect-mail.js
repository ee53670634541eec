// A site on which each user connects their own Gmail, and an agent then reads it. No token passes through this file.
// Apply the policy `assistant` of docs/consent.md, and let the Google client return to http://127.0.0.1:3000/callback.
import { createServer } from 'node:http';
import { Outkey } from 'outkey';

const port = process.env.PORT ?? 3000;
const outkey = new Outkey();
const policy = 'assistant';

/** A real site asks its own session. Never take the subject from the URL. */
const signedInUser = () => 'ada';

async function answer({ url }, subject) {
  if (url.startsWith('/callback')) {
    await outkey.consents.finish({ url, subject });
    return { goTo: '/' };
  }
  const [gmail] = await outkey.subjects.credentials(subject, { policy });
  if (gmail.state !== 'set') {
    const redirectUrl = `http://127.0.0.1:${port}/callback`;
    return { goTo: (await outkey.consents.start({ policy, credential: 'gmail', subject, redirectUrl })).url };
  }
  const command = 'curl -sS https://gmail.googleapis.com/gmail/v1/users/me/messages';
  const { stdout } = await outkey.run({ policy, subject }, (sandbox) => sandbox.exec(command));
  return { text: `The mail of ${gmail.account}: ${stdout}` };
}

createServer(async (request, response) => {
  if (request.url === '/favicon.ico') return response.writeHead(404).end();
  const { goTo, text } = await answer(request, signedInUser(request)).catch((error) => ({ text: error.message }));
  response.writeHead(goTo ? 303 : 200, goTo ? { location: goTo } : { 'content-type': 'text/plain' }).end(text);
}).listen(port, '127.0.0.1', () => console.log(`Open http://127.0.0.1:${port}/`));
