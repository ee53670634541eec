import { expect, test } from 'vitest';
import { duration, guestPath, listenAddress, size } from '../../clients/cli/values.ts';

test.for([
  [duration, '90', 90],
  [duration, '1h30m', 5400],
  [duration, '1w', 604_800],
  [size, '512', 512],
  [size, '2GiB', 2048],
  [size, '320m', 320],
  [listenAddress, '8080', { host: '127.0.0.1', port: 8080 }],
  [listenAddress, '[::1]:80', { host: '::1', port: 80 }],
  [guestPath, 'sb-1f:a:b', { sandbox: 'sb-1f', path: 'a:b' }],
  [guestPath, 'sb-1f:', { sandbox: 'sb-1f', path: '.' }],
  [guestPath, './sb-1f:a', undefined],
])('%o reads %j', ([parse, text, value]) => {
  expect(parse(text)).toEqual(value);
});

test.for([
  [duration, '1h30'],
  [duration, '1.5h'],
  [duration, '-1'],
  [size, '2T'],
  [size, ''],
  [listenAddress, 'localhost'],
])('%o refuses %j, and shows a form that works', ([parse, text]) => {
  expect(() => parse(text)).toThrow(/Write it like/);
});
