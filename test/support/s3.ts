// SeaweedFS: an S3 server that checks every signature.
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { CreateBucketCommand, ListObjectsV2Command, S3Client } from '@aws-sdk/client-s3';
import { quietenSdk } from '../../core/remote/aws.ts';
import { condaProgram, freePorts } from './conda.ts';
import { eventually } from './eventually.ts';
import { issueFor } from './protocol-stage.ts';

const weed = condaProgram('seaweedfs', 'weed');
const SERVICES = ['master', 'volume', 'filer', 's3'];

export const CAN_RUN_S3 = weed.canRun;
export const S3_HOST = 's3.example.test';
export const S3_KEYS = { id: 'AKIAREALKEY000000001', secret: 'real/Secret+key0000000000000000000000001' };

export const S3_ENVIRONMENT = {
  AWS_ACCESS_KEY_ID: S3_KEYS.id,
  AWS_SECRET_ACCESS_KEY: S3_KEYS.secret,
  AWS_EC2_METADATA_DISABLED: 'true',
};

/** `address` speaks TLS for S3_HOST under `ca`. `endpoint` speaks plain HTTP. */
export async function startS3(host = '127.0.0.1') {
  const binary = weed.install();
  const folder = mkdtempSync(join(tmpdir(), 'outkey-s3-'));
  const write = (name, text) => (writeFileSync(join(folder, name), text), join(folder, name));
  const { ca, tls } = await issueFor(S3_HOST);
  const credentials = [{ accessKey: S3_KEYS.id, secretKey: S3_KEYS.secret }];
  const identities = [{ name: 'test', credentials, actions: ['Admin', 'Read', 'Write', 'List', 'Tagging'] }];
  const [secure, ...ports] = await freePorts(1 + 2 * SERVICES.length);
  const flags = [
    ...[`-ip=${host}`, `-ip.bind=${host}`, '-master.telemetry=false', `-dir=${folder}`, '-s3', '-s3.port.iceberg=0'],
    ...['-master.volumeSizeLimitMB=256', '-volume.max=64', '-master.electionTimeout=1s'],
    ...SERVICES.flatMap((name, at) => [`-${name}.port=${ports[2 * at]}`, `-${name}.port.grpc=${ports[2 * at + 1]}`]),
    ...[`-filer.localSocket=${folder}/filer.sock`, `-s3.localSocket=${folder}/s3.sock`],
    ...[
      `-s3.port.https=${secure}`,
      `-s3.cert.file=${write('cert.pem', tls.cert)}`,
      `-s3.key.file=${write('key.pem', tls.key)}`,
    ],
    `-s3.config=${write('s3.json', JSON.stringify({ identities }))}`,
  ];
  const server = spawn(binary, ['server', ...flags], {
    cwd: folder,
    env: { HOME: folder, TMPDIR: folder },
    stdio: 'ignore',
  });
  const exited = once(server, 'exit');
  await eventually(async () => {
    const socket = connect(secure, host);
    await once(socket, 'connect').finally(() => socket.destroy());
  });
  const endpoint = `http://${host}:${ports[6]}`;
  quietenSdk();
  const client = new S3Client({
    ...{ endpoint, region: 'us-east-1', forcePathStyle: true },
    credentials: { accessKeyId: S3_KEYS.id, secretAccessKey: S3_KEYS.secret },
  });
  return {
    ...{ ca, endpoint, client, port: ports[6], address: `${host}:${secure}` },
    /** Gives its name. */
    async createBucket() {
      const Bucket = `outkey-${randomBytes(4).toString('hex')}`;
      await eventually(() => client.send(new CreateBucketCommand({ Bucket })));
      return Bucket;
    },
    async keysIn(Bucket) {
      const { Contents = [] } = await client.send(new ListObjectsV2Command({ Bucket }));
      return Contents.map(({ Key }) => Key);
    },
    async stop() {
      server.kill('SIGKILL');
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
