// Serves a sandbox as MCP tools. No tool takes a policy, so the model cannot change it.
import { type CallToolResult, McpServer } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { messageOf, OutkeyError } from '../../core/errors.ts';
import { Excerpt } from './excerpt.ts';
import { ShownCell } from './shown-cell.ts';
import { MAX_SANDBOXES, type Workspace } from './workspace.ts';
import { OUT_OF_MEMORY } from '../sdk/process.ts';

/** Falls back to sh, since a template may have no bash. */
const BEST_SHELL = ['sh', '-c', 'exec "$(command -v bash || echo sh)" -c "$0"'];
const MAX_FILE_BYTES = 256 * 1024;
const MAX_LISTED_FILES = 1000;

const INSTRUCTIONS = `These tools work in a Linux microVM that keeps its files and processes between calls.
Its network is limited by a policy that you cannot change. API keys are added for you: use the placeholders in the environment.
Run "curl https://outkey.internal/policy" to see what is allowed, and "/denials" there to see why a request was refused.`;

const sandbox = z.string().max(64).optional().describe("A branch's id or name. The default is the main sandbox.");
const path = z.string().min(1).max(4096).describe('Absolute, or relative to the home folder.');

export function createMcpServer(workspace: Workspace): McpServer {
  const server = new McpServer({ name: 'outkey', version: '1' }, { instructions: INSTRUCTIONS });

  function tool<Shape extends z.ZodRawShape>(
    name: string,
    { description, readOnlyHint = false }: { description: string; readOnlyHint?: boolean },
    shape: Shape,
    run: (input: z.output<z.ZodObject<Shape>>, signal: AbortSignal) => Promise<string | object>,
  ): void {
    const inputSchema: z.ZodType = z.strictObject(shape);
    server.registerTool(name, { description, inputSchema, annotations: { readOnlyHint } }, (input, { mcpReq }) =>
      run(input as z.output<z.ZodObject<Shape>>, mcpReq.signal).then(toResult, toFailure),
    );
  }

  tool(
    'run_command',
    { description: 'Run a shell command, and get its exit code and output. For a server, end with ">log 2>&1 &".' },
    {
      command: z.string().min(1).max(100_000),
      cwd: path.optional(),
      timeoutSeconds: z.int().min(1).max(3600).default(300),
      sandbox,
    },
    async ({ command, cwd, timeoutSeconds, sandbox: id }, cancelled) => {
      const target = await workspace.get(id);
      const timeout = AbortSignal.timeout(1000 * timeoutSeconds);
      const seen = { stdout: new Excerpt(), stderr: new Excerpt() };
      const signal = AbortSignal.any([cancelled, timeout]);
      const ended = await target
        .exec([...BEST_SHELL, command], { cwd, signal, onOutput: ({ stream, data }) => seen[stream].add(data) })
        .then(
          ({ exitCode, outOfMemory }) => ({ exitCode, ...(outOfMemory && { note: OUT_OF_MEMORY }) }),
          (error: unknown) =>
            timeout.aborted
              ? { exitCode: null, note: `It was killed after ${timeoutSeconds} s.` }
              : Promise.reject(error),
        );
      return { ...ended, stdout: seen.stdout.text(), stderr: seen.stderr.text() };
    },
  );
  tool(
    'run_code',
    {
      description:
        'Run Python in an IPython kernel that keeps its variables between calls. Get its output, the value of the last expression, and plots as images. "!command" and "%pip install" work.',
    },
    {
      code: z.string().min(1).max(1_000_000),
      context: z.string().max(64).optional().describe('Names a kernel with variables of its own.'),
      timeoutSeconds: z.int().min(1).max(3600).default(300),
      sandbox,
    },
    async ({ code, sandbox: id, ...options }, signal) =>
      new ShownCell(await (await workspace.get(id)).runCode(code, { ...options, signal })),
  );
  tool(
    'read_file',
    { description: `Read a text file of up to ${MAX_FILE_BYTES / 1024} KiB.`, readOnlyHint: true },
    { path, sandbox },
    async (input, signal) =>
      (await workspace.get(input.sandbox)).files.readText(input.path, { maxBytes: MAX_FILE_BYTES, signal }),
  );
  tool(
    'write_file',
    { description: 'Write a text file, and make the folders above it.' },
    { path, content: z.string().max(4_000_000), sandbox },
    async (input, signal) => {
      await (await workspace.get(input.sandbox)).files.write(input.path, input.content, { signal });
      return 'Written.';
    },
  );
  tool(
    'list_files',
    { description: 'List a folder.', readOnlyHint: true },
    { path: path.default('.'), sandbox },
    async (input, signal) => {
      const files = await (await workspace.get(input.sandbox)).files.list(input.path, { signal });
      return {
        total: files.length,
        files: files.slice(0, MAX_LISTED_FILES).map(({ name, type, size }) => ({ name, type, size })),
      };
    },
  );
  tool(
    'checkpoint',
    { description: 'Save files, memory and processes, to roll back to.' },
    { name: z.string().max(64).optional(), sandbox },
    async (input) => {
      const { id, name } = await (await workspace.get(input.sandbox)).checkpoint(input.name);
      return { checkpoint: name ?? id };
    },
  );
  tool(
    'rollback',
    { description: 'Go back to a checkpoint. What was sent over the network is not undone.' },
    { checkpoint: z.string().max(64), sandbox },
    async (input) => {
      const { writes } = await (await workspace.get(input.sandbox)).rollback(input.checkpoint);
      const listed = writes?.map(({ request }) => request) ?? [];
      return listed.length > 0 ? ['Rolled back. These writes are not undone:', ...listed].join('\n') : 'Rolled back.';
    },
  );
  tool(
    'branch',
    { description: 'Make running copies of a sandbox, to try several things at once.' },
    {
      count: z
        .int()
        .min(1)
        .max(MAX_SANDBOXES - 1)
        .default(1),
      name: z.string().max(60).optional().describe('Names the branch. Several are NAME-1, NAME-2 and so on.'),
      sandbox,
    },
    async (input) => ({
      sandboxes: (await workspace.branch(input.sandbox, input.count, input.name)).map(({ id }) => id),
    }),
  );
  tool(
    'list_sandboxes',
    { description: 'List the main sandbox and its branches, with their checkpoints.', readOnlyHint: true },
    {},
    async () => ({
      sandboxes: await Promise.all(
        (await workspace.all()).map(async (each) => ({
          id: each.id,
          name: each.info.name ?? undefined,
          parent: each.info.parent,
          checkpoints: (await each.checkpoints()).map(({ id, name }) => name ?? id),
        })),
      ),
    }),
  );
  tool('remove_sandbox', { description: 'Remove a branch.' }, { sandbox: z.string().max(64) }, (input) =>
    workspace.remove(input.sandbox).then(() => 'Removed.'),
  );
  return server;
}

function toResult(value: string | object): CallToolResult {
  if (value instanceof ShownCell) return { content: value.content };
  return { content: [{ type: 'text', text: typeof value === 'string' ? value : JSON.stringify(value) }] };
}

function toFailure(error: unknown): CallToolResult {
  return {
    ...toResult(error instanceof OutkeyError ? `${error.message} ${error.fix}` : messageOf(error)),
    isError: true,
  };
}
