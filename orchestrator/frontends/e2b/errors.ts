import { invalidInput, OutkeyError } from '../../../core/errors.ts';

/** The SDKs learn that a sandbox does not run from a 502, and the later ones only if it says "was not found". */
export class NotRunning extends OutkeyError {
  constructor(id: string) {
    super(
      'guest_failure',
      `Sandbox ${id} was not found among those that are running.`,
      'If it is paused, connect to it first.',
    );
  }
}

export function unsupported(what: string, fix: string): OutkeyError {
  return invalidInput(`Outkey does not support ${what}.`, fix);
}

/** The SDKs have an exception of their own for a full disk, which the guest's agent reports as bad input. */
export function statusOf({ code, message, status }: OutkeyError): number {
  return code === 'invalid_input' && message.endsWith('no space left on device.') ? 507 : status;
}

/** E2B's errors have one text. */
export function textOf({ message, fix }: OutkeyError): string {
  return `${message} ${fix}`.trim();
}
