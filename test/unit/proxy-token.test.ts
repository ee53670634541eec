import { PassThrough } from 'node:stream';
import { expect, test } from 'vitest';
import { peekSignedToken } from '../../broker/proxy/connection/proxy-token.ts';

const FIELD = `Proxy-Authorization: Basic ${btoa('user:a.b.c')}\r\n\r\n`;

test.for([
  ['in the first head counts', `GET / HTTP/1.1\r\n${FIELD}`, 'a.b.c'],
  ['behind a head that ends in bare line feeds does not', `GET / HTTP/1.1\n\n${FIELD}`, undefined],
  ['in what is not HTTP does not', `\0\r\n${FIELD}`, undefined],
])('a signed token %s', async ([, bytes, token]) => {
  const socket = new PassThrough();
  socket.write(bytes);
  expect(await peekSignedToken(socket)).toBe(token);
});
