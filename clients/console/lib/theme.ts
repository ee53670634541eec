import { createStore } from './store.ts';

export type Theme = 'light' | 'dark';

const KEY = 'outkey.theme';
const system = matchMedia('(prefers-color-scheme: dark)');
const systemTheme = (): Theme => (system.matches ? 'dark' : 'light');

export const theme = createStore(apply());
system.addEventListener('change', () => theme.set(apply()));

/** Choosing the system's own theme goes back to following it. */
export function chooseTheme(chosen: Theme): void {
  if (chosen === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, chosen);
  theme.set(apply());
}

/** For a canvas, which cannot read the style sheet itself. */
export function styleValue(property: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(property);
}

function apply(): Theme {
  const shown = (localStorage.getItem(KEY) as Theme | null) ?? systemTheme();
  document.documentElement.dataset.theme = shown;
  return shown;
}
