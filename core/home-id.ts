import { existsSync, linkSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { codeOf } from './errors.ts';
import { createHome, type Home } from './home.ts';
import { newId } from './ids.ts';

/** Tells this home from the others of a fleet, whatever its node is called. It is made at first use. */
export function homeId(home: Home): string {
  if (!existsSync(home.idFile)) {
    const id = newId('home');
    const draft = `${home.idFile}.${id}`;
    createHome(home);
    try {
      writeFileSync(draft, `${id}\n`, { flush: true });
      // Publishes a whole file or none, and lets one of several racing processes win.
      linkSync(draft, home.idFile);
    } catch (error) {
      if (codeOf(error) !== 'EEXIST') throw error;
    } finally {
      rmSync(draft, { force: true });
    }
  }
  return readFileSync(home.idFile, 'utf8').trim();
}
