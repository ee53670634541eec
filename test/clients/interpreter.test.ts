// A real IPython kernel in a guest: through Outkey's own SDK, E2B's client, and the agent frameworks that use E2B.
import { readFileSync } from 'node:fs';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { eventually } from '../support/eventually.ts';
import { CLI } from '../support/home.ts';
import { startOrigin } from '../support/origin.ts';
import { InterpreterWorld, TEMPLATE } from './interpreter-world.ts';
import { pythonWheel } from './prepare.ts';

const world = new InterpreterWorld();
beforeAll(async () => void (await world.open()));
afterAll(() => world.close());

describe("Outkey's SDK", () => {
  let sandbox;
  const text = async (code, options) => (await sandbox.runCode(code, options)).text;
  const SPIN = 'print("spinning", flush=True)\nwhile True: time.sleep(0.1)';

  /** Resolves once the cell runs. `ended` gives its result or its failure. */
  function begin(code, options) {
    return new Promise((resolve) => {
      const ended = sandbox.runCode(code, { ...options, onOutput: () => resolve({ ended }) }).catch((error) => error);
      void ended.then(() => resolve({ ended }));
    });
  }

  beforeAll(async () => {
    const outkey = new Outkey({ home: world.home.root, token: '' });
    sandbox = await outkey.create({ template: TEMPLATE, policy: 'agent', env: { COLOUR: 'green' } });
    await sandbox.runCode('import os, sys, time; x = 42');
  });
  afterAll(() => world.removeAll());

  test('results carry text, HTML, JSON and PNG, and an exception is a result', async () => {
    expect(await sandbox.runCode('print("é"); print("b", file=sys.stderr); x')).toEqual({
      ...{ stdout: 'é\n', stderr: 'b\n', text: '42', executionCount: 2 },
      results: [{ isMain: true, data: { 'text/plain': '42' } }],
    });
    const { results } = await sandbox.runCode(`import numpy, pandas, matplotlib.pyplot as plt
plt.plot(numpy.arange(3)); plt.show()
display({'application/json': {'a': [1]}, 'text/html': 'é' * 1_500_000}, raw=True)
pandas.DataFrame({'a': [1]})`);
    expect(results.map(({ isMain }) => isMain)).toEqual([false, false, true]);
    expect(Buffer.from(results[0].data['image/png'], 'base64').toString('latin1', 1, 4)).toBe('PNG');
    expect([results[1].data['application/json'], results[1].data['text/html'].length]).toEqual([{ a: [1] }, 1_500_000]);
    expect(results[2].data['text/html']).toContain('<table');
    const { error } = await sandbox.runCode('{}["k"]');
    expect(error).toMatchObject({ name: 'KeyError', value: "'k'", traceback: expect.stringContaining('{}["k"]') });
    expect(error.traceback).not.toContain('\u001b');
  });

  test("a cell has the sandbox's variables and placeholders, and its own for as long as it runs", async () => {
    const READ = 'os.environ["COLOUR"], os.environ.get("ONCE")';
    expect(await text(READ, { env: { COLOUR: 'red', ONCE: '1' } })).toBe("('red', '1')");
    expect(await text(READ)).toBe("('green', None)");
    const call = `import requests; print(os.environ['API_KEY']); requests.get('https://api.example.test/v1/me').text`;
    const { stdout, text: reply } = await sandbox.runCode(call);
    expect([reply, world.origin.requests.at(-1).headers.authorization]).toEqual(["'ok'", `Bearer ${world.secret}`]);
    expect(stdout).not.toContain(world.secret);
  });

  test('pip installs a package that the next cell imports', async () => {
    const { name, path } = await pythonWheel('cowsay==6.1');
    world.origin.handler = ({ url }, response) =>
      url.endsWith('.whl')
        ? response.end(readFileSync(path))
        : response.setHeader('content-type', 'text/html').end(`<a href="${name}">${name}</a>`);
    const { stdout } = await sandbox.runCode('!pip install --index-url https://api.example.test/v1/simple cowsay');
    expect(stdout).toContain('Successfully installed');
    expect(await text('import cowsay; cowsay.__version__')).toBe("'6.1'");
  });

  test('a cell is interrupted when its caller leaves, at its timeout and at a flood, and its variables stay', async () => {
    const leaving = new AbortController();
    await begin(SPIN, { signal: leaving.signal });
    leaving.abort();
    expect((await sandbox.runCode(SPIN, { timeoutSeconds: 1 })).error.name).toBe('TimeoutError');
    await expect(sandbox.runCode('while True: print("x" * 100_000)')).rejects.toMatchObject({
      code: 'too_large',
      message: expect.stringContaining('16 MiB'),
    });
    expect(await sandbox.runCode('x')).toMatchObject({ stdout: '', text: '42' });
    await eventually(async () =>
      expect((await sandbox.processes()).filter((each) => each.exitCode === null)).toEqual([]),
    );
  });

  test('a running cell lasts through a pause, and a branch has the variables without waiting for it', async () => {
    const { ended } = await begin('print(1, flush=True)\nwhile not os.path.exists("go"): time.sleep(0.1)\nx');
    await sandbox.pause();
    await sandbox.resume();
    const [copy] = await sandbox.branch();
    expect((await copy.runCode('x += 1; x')).text).toBe('43');
    await copy.remove();
    await sandbox.files.write('go', '');
    expect(await ended).toMatchObject({ stdout: '1\n', text: '42' });
  });

  test('a kernel that dies is reported, under a cell or between two, and other contexts go on', async () => {
    const context = 'doomed';
    const died = (words) => ({ code: 'guest_failure', message: expect.stringContaining(words) });
    await expect(sandbox.runCode('import os; os.kill(os.getpid(), 9)', { context })).rejects.toMatchObject(
      died('died'),
    );
    for (const victim of ['os.getpid()', 'os.getppid()']) {
      await sandbox.exec(`kill -9 ${await text(`import os; ${victim}`, { context })}; sleep 1`);
      await expect(sandbox.runCode('1', { context })).rejects.toMatchObject(died('before this cell'));
    }
    const { ended } = await begin(`import time; ${SPIN}`, { context });
    await sandbox.removeContext(context);
    expect(await ended).toMatchObject({ code: 'conflict' });
    await eventually(async () => {
      expect((await sandbox.exec('ls /dev/shm; pgrep -fc "[i]pykernel_launcher"')).stdout).toBe(
        'outkey-code.1000.default\n1\n',
      );
    });
    expect(await text('x')).toBe('42');
  });

  test('a template without a kernel says what to use instead', async () => {
    await sandbox.exec('sudo rm -r /usr/lib/python3/dist-packages/jupyter_client');
    await expect(sandbox.runCode('1', { context: 'new' })).rejects.toMatchObject({
      fix: expect.stringContaining(TEMPLATE),
    });
  });
});

test('an MCP client gets a plot as an image', async () => {
  const client = new Client({ name: 'test', version: '1' });
  const args = [CLI, 'mcp', '--template', TEMPLATE];
  await client.connect(new StdioClientTransport({ command: process.execPath, args, env: world.home.env }));
  onTestFinished(() => client.close());
  const code = 'import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show(); 6 * 7';
  const { content } = await client.callTool({ name: 'run_code', arguments: { code } }, undefined, { timeout: 900_000 });
  expect(content).toMatchObject([{ text: expect.stringContaining('42') }, { type: 'image', mimeType: 'image/png' }]);
});

describe("E2B's clients", () => {
  afterAll(() => world.removeAll());

  /** A model behind OpenAI's Chat Completions API. It gives these messages in turn, and then repeats the last that it got. */
  async function scripted(...messages) {
    const model = await startOrigin({
      plain: true,
      handler({ body }, response) {
        const message = messages.shift() ?? { content: JSON.stringify(JSON.parse(body).messages.at(-1).content) };
        const choice = { index: 0, message: { role: 'assistant', content: null, ...message }, finish_reason: 'stop' };
        const usage = { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 };
        const reply = {
          id: `chat-${messages.length}`,
          object: 'chat.completion',
          created: 0,
          model: 'scripted',
          usage,
        };
        response.setHeader('content-type', 'application/json').end(JSON.stringify({ ...reply, choices: [choice] }));
      },
    });
    onTestFinished(() => model.close());
    return { MODEL_URL: `http://${model.address}/v1`, MODEL_KEY: 'made-up' };
  }
  const calling = (name, input) => ({
    tool_calls: [{ id: `call-${name}`, type: 'function', function: { name, arguments: JSON.stringify(input) } }],
  });
  const INTERPRETER = ['e2b==2.68.0', 'e2b-code-interpreter==2.11.15', 'smolagents[e2b,openai]==1.26.0'];

  test('the code interpreter runs cells, gets a plot, reaches a port, and learns that its sandbox was killed', async () => {
    const KILLED = expect.stringContaining('was killed');
    expect(await world.python('e2b_interpreter.py', INTERPRETER)).toEqual({
      ...{ first: ['42', 1, ['é\u2028\n']], json: { x: [6] }, variables: 'green!', 'after timeout': '6' },
      ...{ error: ['ZeroDivisionError', 'division by zero'], plot: 'PNG', frame: [{ a: [1, 2] }, true] },
      ...{ context: "('/tmp', False)", listed: ['/home/user', '/tmp'], restarted: 'NameError' },
      died: 'UnexpectedEndOfExecution',
      removed: expect.stringMatching(/NotFound.*no such context/),
      language: expect.stringContaining('only Python'),
      chart: [
        'line',
        [
          [1, 3],
          [2, 4],
        ],
      ],
      subplots: ['bar', 'pie', 'scatter', 'unknown'],
      full: expect.stringMatching(/^NotEnoughSpaceException/),
      port: [502, 403, 'text'],
      events: Array(2).fill(['create', 'chmod', 'write']),
      ...{ 'killed cell': KILLED, 'killed command': KILLED, running: false },
      'killed earlier': expect.stringMatching(/^SandboxNotRunningException/),
    });
  });

  test('a smolagents agent finishes a task', async () => {
    const steps = ['import numpy\ntotal = int(numpy.prod([6, 7]))\nprint(total)', 'final_answer({"total": total})'];
    const model = await scripted(...steps.map((code) => ({ content: `<code>\n${code}\n</code>` })));
    expect(await world.python('smolagents_agent.py', INTERPRETER, model)).toEqual({ total: 42 });
  });

  test("an agent of the OpenAI Agents SDK runs its workspace's file", async () => {
    const model = await scripted(calling('exec_command', { cmd: 'python3 sum.py', yield_time_ms: 120_000 }));
    expect(await world.python('openai_agent.py', ['openai-agents[e2b]==0.24.0'], model)).toMatch(/\\n42\\n/);
  });

  test('a LangChain agent writes a file and runs it', async () => {
    const model = await scripted(
      calling('write_file', { file_path: '/home/user/sum.py', content: 'print(6 * 7)' }),
      calling('execute', { command: 'python3 sum.py' }),
    );
    const packages = ['langchain-e2b==0.0.6', 'deepagents==0.6.12', 'langchain==1.7.1', 'langchain-openai==1.8.11'];
    expect(await world.python('langchain_agent.py', [...packages, 'e2b==2.68.0'], model)).toMatch(/^"42\\n/);
  });
});
