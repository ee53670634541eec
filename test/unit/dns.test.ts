import dnsPacket from 'dns-packet';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { answerQuery } from '../../broker/dns/answer.ts';

const question = { type: 'A', name: 'MiXed.example.test' } as const;
const QUERY = dnsPacket.encode({ type: 'query', id: 7, flags: dnsPacket.RECURSION_DESIRED, questions: [question] });

test('an answer repeats the id and the question as they were asked', () => {
  expect(dnsPacket.decode(answerQuery(QUERY))).toMatchObject({
    id: 7,
    rcode: 'NOERROR',
    flag_ra: true,
    questions: [question],
  });
});

test('a reply is not answered, and two questions are a format error', () => {
  expect(answerQuery(answerQuery(QUERY))).toBeUndefined();
  const two = dnsPacket.encode({ type: 'query', questions: [question, question] });
  expect(dnsPacket.decode(answerQuery(two)).rcode).toBe('FORMERR');
});

test('a damaged query gets a small reply or none', () => {
  const edits = fc.array(fc.tuple(fc.nat(QUERY.length - 1), fc.nat(255)), { maxLength: 5 });
  const property = fc.property(edits, fc.nat(8), (changes, cut) => {
    const damaged = Buffer.from(QUERY);
    for (const [at, byte] of changes) damaged[at] = byte;
    expect(answerQuery(damaged.subarray(0, QUERY.length - cut))?.length ?? 0).toBeLessThanOrEqual(512);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
