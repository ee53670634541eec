import '@xterm/xterm/css/xterm.css';
import { FitAddon } from '@xterm/addon-fit';
import { Terminal } from '@xterm/xterm';
import { styleValue } from '../lib/theme.ts';

const FONT_SIZE = 13;

/** Draws a terminal that fills `parent`, until the signal aborts. */
export async function openScreen(parent: HTMLElement, leave: () => void, signal: AbortSignal): Promise<Terminal> {
  const fontFamily = styleValue('--mono');
  // A cell is measured once, so the font must be there first.
  await document.fonts.load(`${FONT_SIZE}px ${fontFamily}`);
  signal.throwIfAborted();
  const terminal = new Terminal({
    fontFamily,
    fontSize: FONT_SIZE,
    lineHeight: 1.2,
    theme: { background: styleValue('--screen'), foreground: '#dfe3ea' },
    // A guest's output can hold links. None is followed.
    linkHandler: { activate: () => {} },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(parent);
  // A hidden terminal keeps its size.
  const refit = (): unknown => parent.offsetWidth > 0 && fit.fit();
  refit();
  // Tab belongs to the shell, so the keyboard needs another way out.
  terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => {
    const isLeaving = key === 'Escape' && shiftKey;
    if (isLeaving) leave();
    return !isLeaving;
  });
  const resizes = new ResizeObserver(refit);
  resizes.observe(parent);
  signal.addEventListener('abort', () => {
    resizes.disconnect();
    terminal.dispose();
  });
  return terminal;
}
