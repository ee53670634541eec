import { join } from 'node:path';
import { format } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../core/config.ts';
import { Secret } from '../../core/secret.ts';
import { createTestHome } from '../support/home.ts';

function homeWith(config?: string) {
  const home = createTestHome(config);
  onTestFinished(home.remove);
  return home;
}

test.each([undefined, '', '# nothing\n', 'upstream:\nkms:\nbroker:\nsandbox:\n'])('%j gives the defaults', (text) => {
  const home = homeWith(text);
  expect(loadConfig(home)).toMatchObject({
    upstream: { hosts: new Map(), ca: [], allowAddresses: [] },
    kms: { provider: 'local', keyFile: home.masterKey },
    vmm: 'auto',
    sandbox: { cpus: 1, memoryMiB: 512, diskMiB: 4096 },
  });
});

test('names are made canonical, and paths are taken from the home', () => {
  const home = homeWith(`
upstream:
  hosts: { API.Example.test.: "127.0.0.1:9443", "b.test:80": "[::1]" }
  allowAddresses: 10.1.2.3
kms: { keyFile: keys/master }
sandbox: { cpus: "2" }`);
  const { upstream, kms, sandbox } = loadConfig(home);
  expect(Object.fromEntries(upstream.hosts)).toEqual({
    'api.example.test': { host: '127.0.0.1', port: 9443 },
    'b.test:80': { host: '[::1]', port: undefined },
  });
  expect([upstream.allowAddresses, kms.keyFile, sandbox.cpus]).toEqual([
    ['10.1.2.3/32'],
    join(home.root, 'keys/master'),
    2,
  ]);
});

test.each([
  ['sandbox:\n  memoryMib: 512', 'Did you mean "memoryMiB"'],
  ['sandbox:\n  memoryMiB: 2G', 'from 256 to 65536, without a unit'],
  ['sandbox:\n  cpus: 0', 'from 1 to 32'],
  ['version: 1\nvmm: kvm', 'firecracker'],
  ['upstream:\n  hosts: { a.test: "https://127.0.0.1" }', '10.0.0.5:8443'],
  ['upstream:\n  hosts: { a.test: "127.0.0.1:99999" }', '10.0.0.5:8443'],
  ['upstream:\n  hosts: { a.test: 127.0.0.1, A.test: 127.0.0.2 }', 'Remove one'],
  ['upstream:\n  ca: [absent.pem]', 'Check the path'],
  ['upstream:\n  ca: [config.yaml]', 'openssl x509'],
  ['upstream:\n  allowAddresses: [10/8]', '10.0.0.0/8'],
  ['kms:\n  provider: azure', 'local, aws'],
  ['version: 1\nkms: { provider: aws }', 'Give it a value'],
  ['version: 1\nkms: { keyId: alias/a }', 'aws'],
])('%j is refused at its line, with the fix', (text, fix) => {
  const expected = {
    code: 'invalid_config',
    message: expect.stringContaining('config.yaml:2: '),
    fix: expect.stringContaining(fix),
  };
  expect(() => loadConfig(homeWith(text))).toThrow(expect.objectContaining(expected));
});

test('a secret cannot be printed or serialised', () => {
  const secret = new Secret('hunter2');
  const shown = [`${secret}`, JSON.stringify({ secret }), format('%o %O', secret, structuredClone(secret))];
  expect(shown.join()).not.toContain('hunter2');
  expect(secret.reveal()).toBe('hunter2');
});
