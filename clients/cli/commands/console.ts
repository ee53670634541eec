import type { Command } from 'commander';
import type { SignInLink } from '../../../orchestrator/frontends/console/protocol.ts';
import { callDaemon } from '../calls.ts';
import { printLine, progress } from '../output.ts';
import { listenAddress } from '../values.ts';

export function registerConsoleCommands(program: Command): void {
  program
    .command('console')
    .description('start the web console, and print a link that signs you in')
    .option(
      '--listen <[host:]port>',
      'a loopback address (default: the last one, or a free port on 127.0.0.1)',
      listenAddress,
    )
    .option('--no-open', 'do not open a browser')
    .action(invite);
}

async function invite({ listen, open }: { listen?: object; open: boolean }): Promise<void> {
  const { url, actor, expiresAt } = await callDaemon<SignInLink>('POST', '/v1/console/links', { listen });
  printLine(url);
  const seconds = Math.round((Date.parse(expiresAt) - Date.now()) / 1000);
  progress(`This link signs in as ${actor}. It works once, within ${seconds} seconds.`);
  if (open) (await import('../browser.ts')).openBrowser(url, seconds);
}
