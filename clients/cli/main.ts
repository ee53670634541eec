#!/usr/bin/env node
// Command files only declare their flags. They import what does the work when they run, to keep start-up short.
import { Command } from 'commander';
import { codeOf } from '../../core/errors.ts';
import { reportFailure } from './output.ts';

const program = new Command('outkey').description("Runs an AI agent's code in a microVM that holds no credentials.");

process.stdout.on('error', (error) => {
  if (codeOf(error) !== 'EPIPE') throw error;
});

try {
  await program.parseAsync();
} catch (error) {
  reportFailure(error);
  process.exitCode = 1;
}
