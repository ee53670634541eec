// What a planned stop does to the API's calls in flight.
import { PassThrough } from 'node:stream';
import { expect, test } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { DaemonAbsent } from '../../clients/sdk/transport.ts';
import { eventually } from '../support/eventually.ts';
import { useService } from '../support/service.ts';

const service = useService();

const callsCut = () => service.logged.splice(0).flatMap((line) => line.callsCut ?? []);
const untilRunning = (id, count) =>
  eventually(async () =>
    expect((await service.api.call('GET', `/v1/sandboxes/${id}/processes`)).processes).toHaveLength(count),
  );

test('calls in flight finish, over the socket and TCP, while new ones are refused unsent', async () => {
  const [id, remote] = [await service.create(), await service.client({ role: 'admin' })];
  const bytes = new PassThrough();
  bytes.write('begun, ');
  const written = remote.call('PUT', `/v1/sandboxes/${id}/files/content?path=/home/user/note`, { bytes });
  const json = { command: ['sleep', '2'] };
  const commands = [service.api, remote].map((each) => each.call('POST', `/v1/sandboxes/${id}/exec`, { json }));
  await untilRunning(id, 2);

  const stopped = service.stop();
  for (const each of [service.api, remote])
    await expect(each.call('GET', '/healthz')).rejects.toBeInstanceOf(DaemonAbsent);
  expect(await Promise.all(commands)).toMatchObject([{ exitCode: 0 }, { exitCode: 0 }]);
  bytes.end('and ended');
  await Promise.all([written, stopped]);
  await service.start();
  expect([(await service.notes(id))[1], callsCut()]).toEqual(['begun, and ended', []]);
});

test('streams do not hold the stop up, and the SDK follows a command across it', async () => {
  const id = await service.create();
  const { token } = await service.api.call('POST', '/v1/tokens', { json: { name: 'sdk', role: 'admin' } });
  const process = await (await new Outkey({ url: service.url, token }).get(id)).start(['cat'], { stdin: true });
  const path = `/v1/sandboxes/${id}/processes/${process.id}`;
  const bytes = new PassThrough();
  bytes.write('typed');
  const typing = service.api.call('POST', `${path}/input?close=false`, { bytes }).catch((error) => error);
  const output = process.output();
  await output.next();
  const run = service.api.lines('POST', '/v1/runs', { json: {} });
  await run.next();
  const exited = output.next();

  await service.restart();
  expect(callsCut()).toEqual([]);
  expect(await typing).toMatchObject({ code: 'unavailable' });
  await expect(run.next()).rejects.toMatchObject({ code: 'unavailable' });
  await process.kill();
  await exited;
  expect(await process.wait()).toBe(143);
});
