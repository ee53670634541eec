import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';

/** Microcode can take these away from a guest that uses them. Other flags come and go with the host's kernel. */
const INSTRUCTION_SETS = /^(sse|ssse|avx|amx|xsave|bmi|fma|sha|v?aes|v?pclmul|gfni|adx|rdrand|rdseed|rtm|hle|pku|la57)/;

/** A guest has seen the host's own CPU, so its memory restores only on the same kind. */
export function describeCpu(): string {
  const info = readFileSync('/proc/cpuinfo', 'utf8');
  const field = (name: string): string | undefined => info.match(new RegExp(`^${name}\\s*: (.*)`, 'm'))?.[1];
  const instructions = field('flags')
    ?.split(' ')
    .filter((flag) => INSTRUCTION_SETS.test(flag))
    .sort();
  const model = ['cpu family', 'model', 'stepping'].map(field).join('/');
  return `${field('vendor_id')} ${model} ${hash('sha256', String(instructions)).slice(0, 8)}`;
}
