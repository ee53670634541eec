import { accessSync, constants } from 'node:fs';
import { resolve } from 'node:path';

/** `sudo npm start` leaves root's files in a user's checkout, and a build would then fail halfway with a stack trace. */
export function requireWritableCheckout() {
  for (const folder of ['.', 'dist', 'node_modules']) {
    try {
      accessSync(folder, constants.W_OK);
    } catch (error) {
      if (error.code === 'ENOENT') continue;
      const fix = `Run it again with sudo, or take the checkout back: sudo chown -R "$USER" '${process.cwd()}'`;
      process.stderr.write(`Outkey cannot be built, since you may not write ${resolve(folder)}.\n  fix: ${fix}\n`);
      process.exit(1);
    }
  }
}
