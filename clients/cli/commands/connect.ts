import { type Command, Option } from 'commander';
import { checkSubject } from '../../../core/subject.ts';
import type { ConnectFlags } from '../connect.ts';
import { listenAddress } from '../values.ts';

export function registerConnectCommand(program: Command): void {
  program
    .command('connect')
    .description("ask for an account's consent through OAuth, and store its token")
    .argument('<credential>', "the credential's name in the policy")
    .requiredOption('--policy <file>', 'a policy file, or the name of an applied policy')
    .option('--subject <id>', 'the end user whose account it is', checkSubject)
    .option('--replace', 'let another account take the place of the one that is connected')
    .addOption(new Option('--device', 'enter a code on another device').conflicts(['listen', 'redirectUrl']))
    .option(
      '--listen <[host:]port>',
      'where the browser comes back to (default: a free port on 127.0.0.1)',
      listenAddress,
    )
    .addOption(
      new Option('--redirect-url <url>', 'come back here instead, and paste the whole URL').conflicts('listen'),
    )
    .option('--no-open', 'do not open a browser')
    .option('--json', 'print the URL, and then the outcome, as JSON Lines')
    .action(async (credential: string, flags: ConnectFlags) =>
      (await import('../connect.ts')).connect(credential, flags),
    );
}
