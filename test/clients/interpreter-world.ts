// A daemon that serves E2B's SDKs, with the code interpreter's image built.
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { runProgram } from '../../core/program.ts';
import { E2bWorld } from '../support/e2b.ts';
import { CLI } from '../support/home.ts';
import { hostPython, PROGRAMS } from './prepare.ts';

export const TEMPLATE = 'code-interpreter-v1';

export class InterpreterWorld extends E2bWorld {
  async open() {
    // The test's daemon has none of the machine's network settings, which a build needs.
    await runProgram(process.execPath, [CLI, 'setup', TEMPLATE], { inheritsEnv: true });
    await super.open();
    // An SDK would give up on its first sandbox while an emulated guest boots.
    await this.create({ template: TEMPLATE });
    await this.removeAll();
    return this;
  }

  /** Runs one of programs/ with these packages and none of this machine's variables, and gives its last line of JSON. */
  async python(program, packages, more = {}) {
    const { apiKey, apiUrl, sandboxUrl } = this.options;
    const env = {
      ...{ E2B_API_KEY: apiKey, E2B_API_URL: apiUrl, E2B_SANDBOX_URL: sandboxUrl, E2B_DOMAIN: 'localhost' },
      ...{ DO_NOT_TRACK: '1', HF_HUB_OFFLINE: '1', HF_HUB_DISABLE_TELEMETRY: '1', OTEL_SDK_DISABLED: 'true' },
      ...{ OPENAI_AGENTS_DISABLE_TRACING: '1', LANGSMITH_TRACING: 'false', LANGCHAIN_TRACING_V2: 'false' },
      HOME: this.home.root,
      PYTHONPATH: await hostPython(packages),
      ...more,
    };
    const python = await runProgram('python3', ['-c', 'import sys; print(sys.executable)'], { inheritsEnv: true });
    // Without `site`, no package of the machine's own is found.
    const args = ['-S', join(PROGRAMS, program)];
    const { stdout } = await promisify(execFile)(String(python).trim(), args, { env });
    return JSON.parse(stdout.trim().split('\n').at(-1));
  }
}
