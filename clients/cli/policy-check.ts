// `outkey policy check`. Editors and hooks run it at every save, so the build gives it a bundle of its own.
import { trifectaOf } from '../../broker/policy-tools/trifecta.ts';
import type { Warning } from '../../broker/policy-tools/warning.ts';
import { warningsOf } from '../../broker/policy-tools/warnings.ts';
import { readPolicyFile } from '../../broker/policy/file.ts';
import { guardrailsAsPolicy } from '../../broker/policy/layers.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { printable } from '../../core/text.ts';
import { count, printLine, progress } from './output.ts';

export interface CheckFlags {
  readonly strict?: boolean;
  readonly asGuardrails?: boolean;
}

export function checkPolicy(file: string, { strict, asGuardrails }: CheckFlags): void {
  const policy = (asGuardrails ? guardrailsAsPolicy : parsePolicy)(readPolicyFile(file), file);
  const warnings = warningsOf(policy);
  const trifecta = trifectaOf(policy);
  // Many policies accept that risk. One that uses taints has set out to close it.
  if (trifecta && policy.rules.some(({ taints }) => taints.length > 0)) warnings.push(trifecta);
  else if (trifecta) show('note', file, trifecta);
  for (const warning of warnings) show('warning', file, warning);
  const rules = count(new Set(policy.rules.map(({ written }) => written)).size, 'rule');
  printLine(`${file}: ${policy.name} is valid, with ${rules} and ${count(policy.credentials.length, 'credential')}.`);
  if (strict && warnings.length > 0) process.exitCode = 1;
}

function show(severity: 'note' | 'warning', file: string, { line, message, fix }: Warning): void {
  progress(`outkey: ${severity}: ${file}${line === undefined ? '' : `:${line}`}: ${printable(message)}\n  fix: ${fix}`);
}
