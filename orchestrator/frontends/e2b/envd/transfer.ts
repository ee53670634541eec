// envd's /files: a file's bytes, in and out.
import { on } from 'node:events';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';
import { Busboy, type BusboyHeaders } from '@fastify/busboy';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { invalidInput, messageOf, OutkeyError } from '../../../../core/errors.ts';
import { type Api, streamBytes } from '../../http/api.ts';
import { noNul } from '../../http/schemas.ts';
import type { E2bDeps } from '../routes.ts';
import { unsupported } from '../errors.ts';
import { type Caller, identify } from './caller.ts';
import { guestPathOf, statEntry } from './entry.ts';
import { inspect, path } from './filesystem.ts';
import type { RecentUploads } from './uploads.ts';

const MAX_FILES = 10_000;
const METADATA_HEADER = 'x-metadata-';

const querystring = z.object({
  path,
  username: noNul(64).default(''),
  signature: z.string().max(128).optional(),
  signature_expiration: z.coerce.number().int().optional(),
});
type Request = FastifyRequest & { query: z.output<typeof querystring> };

export function transferRoutes(api: Api, deps: E2bDeps, uploads: RecentUploads): void {
  async function callerOf(request: Request, reply: FastifyReply, operation: 'read' | 'write'): Promise<Caller> {
    const { signature, username: user, signature_expiration: expiry, path: where } = request.query;
    const signed = signature === undefined ? undefined : { signature, path: where, operation, user, expiry };
    const caller = await identify(deps, request, reply, signed);
    return { ...caller, user: user || caller.user };
  }

  api.get('/files', { schema: { querystring } }, async (request, reply) => {
    const { sandboxes, actor, id, user } = await callerOf(request, reply, 'read');
    // A signed URL is opened in browsers, where a guest's file must not become a page.
    reply.raw.setHeader('content-disposition', 'attachment').setHeader('x-content-type-options', 'nosniff');
    await streamBytes(reply, (left) =>
      sandboxes.files.read(actor, id, { op: 'read', ...guestPathOf(user, request.query.path) }, left),
    );
  });

  api.post('/files', { schema: { querystring } }, async (request, reply) => {
    const caller = await callerOf(request, reply, 'write');
    const attributes = Object.fromEntries(
      Object.entries(request.headers).flatMap(([name, value]) =>
        name.startsWith(METADATA_HEADER) ? [[name.slice(METADATA_HEADER.length), String(value)]] : [],
      ),
    );
    const {
      sandboxes: { files },
      actor,
      id,
      left,
    } = caller;
    const written: object[] = [];
    const body = bodyOf(request, await files.maxBytes(actor, id));
    const isForm = request.headers['content-type']?.startsWith('multipart/form-data');
    for await (const [filename, bytes] of isForm ? filesOf(request, body) : [['', body] as const]) {
      // A signature covers the path in the query, so that one wins.
      const where = request.query.path || filename;
      if (!where || where.length > 4096) throw invalid('A file has no path, or one of more than 4096 characters.');
      const place = guestPathOf(caller.user, where);
      await uploads.during(id, place.path, () =>
        files.write(actor, id, { ...place, attributes }, { bytes, signal: left }),
      );
      const { name, path: full, metadata } = await inspect(caller, (agent) => statEntry(agent, place));
      written.push({ name, path: full, type: 'file', ...(Object.keys(metadata).length > 0 && { metadata }) });
    }
    return written;
  });
}

async function* bodyOf({ raw, headers }: FastifyRequest, maxBytes: number): AsyncGenerator<Buffer> {
  const encoding = headers['content-encoding'] ?? 'identity';
  if (encoding !== 'identity' && encoding !== 'gzip') throw unsupported('that Content-Encoding', 'Use gzip, or none.');
  let chunks: AsyncIterable<Buffer> = raw.iterator({ destroyOnReturn: false });
  if (encoding === 'gzip') {
    const gunzip = createGunzip();
    // The stream's reader sees the failure.
    pipeline(chunks, gunzip).catch(() => {});
    chunks = gunzip;
  }
  try {
    let bytes = 0;
    for await (const chunk of chunks) {
      if ((bytes += chunk.length) > maxBytes) throw new Error(`it is larger than the sandbox`);
      yield chunk;
    }
  } catch (error) {
    throw invalid(`The upload cannot be read: ${messageOf(error)}.`);
  }
}

async function* filesOf(
  { headers }: FastifyRequest,
  body: AsyncIterable<Buffer>,
): AsyncGenerator<[string, AsyncIterable<Buffer>]> {
  if (!/boundary=./i.test(headers['content-type'] ?? '')) throw invalid('The form has no boundary.');
  const form = new Busboy({
    headers: headers as BusboyHeaders,
    preservePath: true,
    isPartAFile: (field) => field === 'file',
    limits: { files: MAX_FILES, fields: 0 },
  });
  const open = new Set<Readable>();
  let failure: Error | undefined;
  form.on('file', (_field, file) => open.add(file.on('error', () => {}).once('close', () => open.delete(file))));
  form.on('filesLimit', () => form.destroy(new Error(`it has more than ${MAX_FILES} files`)));
  const files = on(form, 'file', { close: ['finish'] });
  pipeline(body, form).catch((error: unknown) => {
    failure = invalid(`The form cannot be read: ${messageOf(error)}.`);
    for (const file of open) file.destroy(failure);
  });
  try {
    for await (const [, file, filename] of files) yield [filename ?? '', guarded(file)];
  } catch (error) {
    throw failure ?? invalid(`The form cannot be read: ${messageOf(error)}.`);
  } finally {
    form.destroy();
  }
}

async function* guarded(file: Readable): AsyncGenerator<Buffer> {
  try {
    yield* file;
  } catch (error) {
    throw error instanceof OutkeyError ? error : invalid(`The form cannot be read: ${messageOf(error)}.`);
  }
}

function invalid(message: string): OutkeyError {
  return invalidInput(message, "Upload it again with the SDK's files.write.");
}
