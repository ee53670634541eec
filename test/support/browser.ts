import { chromium } from 'playwright-core';
import { findProgram } from '../../core/program.ts';

const FLAGS = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  // Whatever a page or the browser asks for, nothing but loopback is dialled.
  '--no-proxy-server',
  '--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
];

/** Debian's Chromium. The global set-up installs it, since two test files at once would race for apt. */
export function launchBrowser() {
  return chromium.launch({ executablePath: findProgram('chromium'), args: FLAGS });
}
