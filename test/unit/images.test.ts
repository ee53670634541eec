import { expect, test, vi } from 'vitest';
import { buildImage } from '../../guest-image/build.ts';
import { Images } from '../../orchestrator/runtime/images.ts';

vi.mock('../../guest-image/build.ts', () => ({ buildImage: vi.fn(async () => {}) }));
vi.mock('../../guest-image/image.ts', async (original) => ({ ...(await original()), requireBuilt: () => {} }));

test("an image's build gets the daemon's proxy and mirrors, and none of its credentials", async () => {
  vi.stubEnv('AWS_SECRET_ACCESS_KEY', 'made-up');
  vi.stubEnv('https_proxy', 'http://proxy.example.test');
  await new Images('/no-such-cache', { info: () => {} }).ensure('browser');
  const [[, , { env }]] = buildImage.mock.calls;
  expect(env).toMatchObject({ https_proxy: 'http://proxy.example.test' });
  expect(env).not.toHaveProperty('AWS_SECRET_ACCESS_KEY');
});
