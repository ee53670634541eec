// The `fleet` section of config.yaml.
import { hostname } from 'node:os';
import { z } from 'zod';
import { type Endpoint, parseListen } from './endpoint.ts';
import { invalidConfig } from './errors.ts';
import type { AwsOptions } from './remote/aws.ts';
import { awsFields } from './remote/schema.ts';
import { integer, mapping, parsedBy } from './yaml-schema.ts';

export interface BucketConfig extends AwsOptions {
  readonly name: string;
  /** The prefix is empty, or ends in a slash. */
  readonly prefix: string;
}

export interface FleetConfig {
  /** PostgreSQL's URL. It may hold a password. */
  readonly database: string;
  readonly bucket: BucketConfig;
  /** This node's name. */
  readonly node: string;
  /** Where this node serves the other nodes. */
  readonly listen: Endpoint;
  /** The address that other nodes dial, if it is not the one that the database sees. */
  readonly advertise?: Endpoint | undefined;
  /** How long a node may be silent before others take its sandboxes. */
  readonly leaseSeconds: number;
  /** How long a node may be silent after its daemon was asked to stop. */
  readonly restartSeconds: number;
  /** The most that snapshots which are in the bucket may take on this node. */
  readonly cacheMiB: number;
  /** How long the bucket keeps what nothing needs any more: time to notice a wrong database, and to finish a backup. */
  readonly discardSeconds: number;
}

export const NODE_NAME = /^[a-z\d][a-z\d.-]{0,252}$/;

const listen = z.string().transform(parsedBy(parseListen));

export const fleetSchema: z.ZodType<FleetConfig> = mapping({
  database: z.string().transform(parsedBy(parseDatabase)),
  bucket: z.string().transform(parsedBy(parseBucket)),
  ...awsFields,
  node: z
    .string()
    .toLowerCase()
    .regex(NODE_NAME, 'Name the node with letters, digits, dots and hyphens.')
    .prefault(hostname().replaceAll('_', '-')),
  listen: listen.prefault('0.0.0.0:7443'),
  advertise: listen.optional(),
  leaseSeconds: integer(3, 3600).default(30),
  restartSeconds: integer(3, 86_400).default(180),
  cacheMiB: integer(0, 1_073_741_824).default(20_480),
  discardSeconds: integer(0, 31_536_000).default(604_800),
}).transform(({ bucket, endpoint, region, ...rest }) => ({
  ...rest,
  // Other servers than AWS's have no regions, and signing needs one.
  bucket: { ...bucket, endpoint, region: region ?? (endpoint && 'us-east-1') },
}));

/** The message leaves the text out, since it may hold a password. */
function parseDatabase(text: string): string {
  if (/^postgres(ql)?:\/\/\S+$/.test(text) && URL.canParse(text)) return text;
  const fix = 'Write it like postgres://outkey@db.example.com/outkey?sslmode=verify-full.';
  throw invalidConfig('The database is not a PostgreSQL URL.', fix);
}

function parseBucket(text: string): Pick<BucketConfig, 'name' | 'prefix'> {
  const [, name, path = ''] = /^(?:s3:\/\/)?([a-z\d][a-z\d.-]{1,61}[a-z\d])((?:\/\w[\w.-]*){0,8})\/?$/.exec(text) ?? [];
  if (name) return { name, prefix: path && `${path.slice(1)}/` };
  const fix = 'Write it like s3://acme-outkey or s3://acme/outkey. The address of a server goes under "endpoint".';
  throw invalidConfig('That is not the name of a bucket.', fix);
}
