/** Yields a listing's pages, each of which names the next. */
export async function* paginate<Page extends { next: string | null }>(
  fetch: (cursor: string | undefined) => Page | Promise<Page>,
): AsyncGenerator<Page, void> {
  for (let cursor: string | null | undefined; cursor !== null;) {
    const page: Page = await fetch(cursor);
    yield page;
    cursor = page.next;
  }
}
