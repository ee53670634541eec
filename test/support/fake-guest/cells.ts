// What guest-image/files/cells would answer, without Python. A cell's value is its own code.

const lines = (...replies: object[]) => replies.map((reply) => `${JSON.stringify(reply)}\n`).join('');

/**
 * `input` is all of the command's stdin. After `raw:`, a cell's code is written out as it is, as a hostile guest might.
 * The cell `hang` never ends. Only the context `missing` does not exist.
 */
export function answerCodeRequest(loader: string, input: Buffer): { output: string; isOver: boolean } {
  const { op, context, creates, code = '', env } = JSON.parse(input.toString('utf8', Number(/\d+/.exec(loader))));
  if (context === 'missing' && !creates)
    return { output: lines({ type: 'failure', cause: 'no_context' }), isOver: true };
  if (op !== 'run') return { output: lines({ type: 'done' }), isOver: true };
  const start = lines({ type: 'accepted' }, { type: 'start', executionCount: 1 });
  if (code === 'hang') return { output: start + lines({ type: 'stdout', text: 'hanging' }), isOver: false };
  if (code.startsWith('raw:')) {
    const text = code.slice('raw:'.length).repeat(Number(env.REPEAT ?? 1));
    return { output: start + text, isOver: true };
  }
  const result = lines(
    { type: 'part', key: 'text/plain', text: code },
    { type: 'result', isMain: true, structured: [] },
  );
  return { output: start + result + lines({ type: 'done' }), isOver: true };
}
