// Whatever the manual points at is there.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { codeSpans, type Page, PAGES, ROOT } from './manual.ts';

const SOURCE_PATH = /^(broker|clients|core|deploy|docs|examples|guest-image|orchestrator|policies|test)\/[\w./-]*$/;
const TEST_FILES = readdirSync(join(ROOT, 'test'), { recursive: true, encoding: 'utf8' }).map((path) => basename(path));
const { scripts } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));

/** As GitHub makes it. */
const anchorOf = (heading: string): string =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, '')
    .replaceAll(' ', '-');

const linksOf = ({ prose }: Page): string[] =>
  [...prose.replace(/`[^`]+`/g, '').matchAll(/\]\((?!https?:)([^)]+)\)/g)].map(([, link]) => link);

describe.each(PAGES)('$path', (page) => {
  test('links to files and headings that exist', () => {
    const broken = linksOf(page).filter((link) => {
      const [file, anchor] = link.split('#');
      const target = file ? join(dirname(page.path), file) : page.path;
      if (anchor === undefined) return !existsSync(join(ROOT, target));
      return !PAGES.find(({ path }) => path === target)?.headings.some((heading) => anchorOf(heading) === anchor);
    });
    expect(broken).toEqual([]);
  });

  test('names source files, tests and npm scripts that exist', () => {
    const missing = codeSpans(page).filter((span) => {
      if (SOURCE_PATH.test(span)) return !existsSync(join(ROOT, span));
      if (/^[\w-]+\.test\.ts$/.test(span)) return !TEST_FILES.includes(span);
      const script = /^npm run ([\w:-]+)/.exec(span)?.[1];
      return script !== undefined && !(script in scripts);
    });
    expect(missing).toEqual([]);
  });
});

test('the README links to every page', () => {
  const [readme, ...others] = PAGES;
  expect(linksOf(readme)).toEqual(expect.arrayContaining(others.map(({ path }) => path)));
});
