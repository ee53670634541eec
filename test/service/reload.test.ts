import { once } from 'node:events';
import { connect } from 'node:tls';
import { expect, test } from 'vitest';
import { examine } from '../../orchestrator/doctor.ts';
import { issueFor } from '../support/protocol-stage.ts';
import { useService } from '../support/service.ts';

const service = useService();
const reload = () => service.home.run(['reload']);
const inForce = async () => (await examine(service.home)).find(({ check }) => check === 'in force');

test('reload applies what it can and names the rest, as doctor does beforehand', async () => {
  const id = await service.create();
  service.configure({ capacity: { sandboxes: 1 }, sandbox: { memoryMiB: 300 }, broker: { workers: 2 } });
  const differs = expect.stringMatching(/sandbox.memoryMiB, capacity.sandboxes, broker.workers$/);
  expect(await inForce()).toMatchObject({ status: 'warning', detail: differs });
  expect(await reload()).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^Applied sandbox.memoryMiB, capacity.sandboxes.\n.*restart.*: broker.workers.\n/),
  });
  await expect(service.create()).rejects.toMatchObject({ code: 'at_capacity' });
  await service.remove(id);
  expect(await service.get(await service.create())).toMatchObject({ memoryMiB: 300 });

  service.configure({});
  expect((await reload()).code).toBe(0);
  expect(await inForce()).toMatchObject({ status: 'ok' });
});

test('a file that does not load gives its line, and leaves the old one in force', async () => {
  service.home.write('config.yaml', 'capacity:\n  sandboxes: 1\nlifetimes:\n  maxSecond: 5\n');
  expect(await reload()).toMatchObject({ code: 1, stderr: expect.stringMatching(/config.yaml:4.*maxSeconds/s) });
  expect([await service.create(), await service.create()]).toHaveLength(2);
  service.configure({});
});

test("a reload takes up the API's renewed certificate, unless its key does not fit", async () => {
  const { host, port } = new URL(service.url);
  const [first, second] = [(await issueFor('first.test')).tls, (await issueFor('second.test')).tls];
  const install = ({ cert, key }) => [service.home.write('api.pem', cert), service.home.write('api.key', key)];
  async function served() {
    const socket = connect({ host: '127.0.0.1', port, rejectUnauthorized: false });
    await once(socket, 'secureConnect');
    const { subjectaltname } = socket.getPeerCertificate();
    socket.destroy();
    return subjectaltname;
  }
  install(first);
  await service.restart(() => service.configure({ api: { listen: host, cert: 'api.pem', key: 'api.key' } }));
  install({ cert: second.cert, key: 'not a key' });
  expect([(await reload()).code, await served()]).toEqual([1, 'DNS:first.test']);
  install(second);
  expect([(await reload()).code, await served()]).toEqual([0, 'DNS:second.test']);
});
