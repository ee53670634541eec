/** Adds `keepalive` whenever the replies have been quiet for `quietMs`, once they have begun. */
export async function* withKeepalive(
  replies: AsyncGenerator<object>,
  keepalive: object,
  quietMs: number,
): AsyncGenerator<object> {
  let timer: NodeJS.Timeout | undefined;
  const quiet = (): Promise<undefined> =>
    new Promise((resolve) => (timer = setTimeout(() => resolve(undefined), quietMs)));
  try {
    let result: IteratorResult<object> | undefined = await replies.next();
    while (!result.done) {
      yield result.value;
      const next = replies.next();
      while (!(result = await Promise.race([next, quiet()]))) yield keepalive;
      clearTimeout(timer);
    }
  } finally {
    clearTimeout(timer);
    await replies.return(undefined);
  }
}
