// moto's AWS server.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { installPython, pythonPrefix } from './python.ts';

const PREFIX = pythonPrefix('moto');
const PACKAGES = ['moto>=5,<6', 'flask', 'flask-cors'];

/** A Python that has boto3, once moto has been started. */
export const BOTO_PYTHON = join(PREFIX, 'bin/python');

/** Made-up credentials, and no way for the SDK to look for others. */
export const AWS_TEST_ENV = {
  AWS_ACCESS_KEY_ID: 'testing',
  AWS_SECRET_ACCESS_KEY: 'testing',
  AWS_EC2_METADATA_DISABLED: 'true',
  AWS_CONFIG_FILE: '/dev/null',
  AWS_SHARED_CREDENTIALS_FILE: '/dev/null',
};

export async function startMoto() {
  installPython(PREFIX, PACKAGES);
  const env = { PATH: process.env.PATH, ...AWS_TEST_ENV };
  const server = spawn(join(PREFIX, 'bin/moto_server'), ['-H', '127.0.0.1', '-p', '0'], { env });
  const exited = once(server, 'exit');
  const endpoint = await new Promise<string>((resolve, reject) => {
    let log = '';
    server.stdout.resume();
    server.stderr.on('data', (text) => {
      log += text;
      const url = /Running on (http:\/\/127\.0\.0\.1:\d+)\s/.exec(log)?.[1];
      if (url) resolve(url);
    });
    exited.then(() => reject(new Error(`moto_server stopped:\n${log}`)), reject);
  });
  return {
    endpoint,
    async stop() {
      server.kill('SIGKILL');
      await exited;
    },
  };
}
