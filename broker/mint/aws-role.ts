import { FORM_TYPE, fromRawHeaders } from '../http/message.ts';
import { AWS_KEYS_FORM, readAwsKeys } from '../inject/aws-keys.ts';
import { scopeOf, sign } from '../inject/sigv4.ts';
import type { AwsRoleMint } from '../policy/mint-kinds.ts';
import { targetOf } from '../policy/pattern.ts';
import { type Minter, MintFault } from './minter.ts';

export function awsRoleMinter({ arn, externalId, stsUrl }: AwsRoleMint): Minter {
  return {
    async request(secret) {
      const keys = readAwsKeys(secret);
      if (!keys) throw new MintFault(`its secret is not ${AWS_KEYS_FORM}`);
      const body = new URLSearchParams({
        Action: 'AssumeRole',
        Version: '2011-06-15',
        RoleArn: arn,
        RoleSessionName: 'outkey',
        ...(externalId !== undefined && { ExternalId: externalId }),
      }).toString();
      const target = targetOf('POST', stsUrl);
      const head = { headers: fromRawHeaders(['content-type', FORM_TYPE]), path: target.path, query: undefined, body };
      const region = scopeOf(head, target.host, {})?.region ?? 'us-east-1';
      const { headers } = await sign(head, target, { service: 'sts', region }, keys);
      // STS answers in JSON if it is asked to, and its imitations only ever in XML.
      return {
        headers: { ...Object.fromEntries(headers.map(({ name, value }) => [name, value])), accept: 'text/xml' },
        body,
      };
    },
    read(reply) {
      // None of these four fields can hold a character that XML would escape.
      const field = (name: string): string => new RegExp(`<${name}>\\s*([^<\\s]+)`).exec(reply)?.[1] ?? '';
      const value = ['AccessKeyId', 'SecretAccessKey', 'SessionToken'].map(field).join(':');
      if (!readAwsKeys(value)) throw new MintFault('the reply holds no keys');
      return { value, lifetimeMs: Date.parse(field('Expiration')) - Date.now() };
    },
  };
}
