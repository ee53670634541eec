import { OutkeyError } from '../../core/errors.ts';

export function invalidPolicy(message: string, fix: string): OutkeyError {
  return new OutkeyError('invalid_policy', message, fix);
}
