import type { CallToolResult } from '@modelcontextprotocol/server';
import type { Execution } from '../sdk/code.ts';
import { Excerpt } from './excerpt.ts';

const MAX_IMAGES = 8;
/** Models refuse a larger image, and with it the whole conversation. This counts characters of base64. */
const MAX_IMAGE_CHARACTERS = 5_000_000;
/** A file of each type starts with these characters in base64. */
const IMAGE_TYPES = { 'image/png': 'iVBORw0KGg', 'image/jpeg': '/9j/' };
/** The plain form of displayed HTML or Markdown is only the name of a class. */
const WITHOUT_CONTENT = /^<IPython\.core\.display\.\w+ object>$/;

type Image = { type: 'image'; mimeType: string; data: string };

/** What a model gets of a cell: its text as JSON, and then its images. */
export class ShownCell {
  readonly content: CallToolResult['content'];

  constructor({ stdout, stderr, results, error }: Execution) {
    const found = results.flatMap(({ data }) => imageIn(data) ?? []);
    const images = found.filter(({ data }) => data.length <= MAX_IMAGE_CHARACTERS).slice(0, MAX_IMAGES);
    const left = found.length - images.length;
    const text = JSON.stringify({
      stdout: excerptOf(stdout),
      stderr: excerptOf(stderr),
      result: excerptOf(results.flatMap(({ data }) => textIn(data) ?? []).join('\n')),
      error: error && excerptOf(error.traceback || `${error.name}: ${error.value}`),
      note: left > 0 ? `${left} images were left out. Show at most ${MAX_IMAGES}, each under 3.5 MB.` : undefined,
    });
    this.content = [{ type: 'text', text }, ...images];
  }
}

function imageIn(forms: Record<string, unknown>): Image | undefined {
  for (const [mimeType, start] of Object.entries(IMAGE_TYPES)) {
    const form = forms[mimeType];
    // Encoding it again leaves only well-formed base64, whatever the guest sent.
    if (typeof form === 'string' && form.startsWith(start))
      return { type: 'image', mimeType, data: Buffer.from(form, 'base64').toString('base64') };
  }
  return undefined;
}

function textIn(forms: Record<string, unknown>): string | undefined {
  const texts = ['text/plain', 'text/markdown', 'text/html'].map((type) => forms[type]);
  return texts.find((text): text is string => typeof text === 'string' && !WITHOUT_CONTENT.test(text));
}

function excerptOf(text: string): string {
  const excerpt = new Excerpt();
  excerpt.add(text);
  return excerpt.text();
}
