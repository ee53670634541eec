// Each root field of each operation in a document, as "mutation addStar". `operationName` cannot hide one.
import { Kind } from 'graphql/language/kinds.js';
import type { DefinitionNode, DocumentNode, SelectionNode, SelectionSetNode } from 'graphql/language/ast.js';
import { parse } from 'graphql/language/parser.js';
import { groupBy } from '../../../core/group.ts';
import { mediaTypeOf, valuesOf } from '../../http/message.ts';
import { type Document, plainBody } from '../body.ts';
import { decodeText, findInForm, membersOf, Unreadable } from '../fields.ts';
import type { Request } from '../model.ts';
import type { Reader } from './operation.ts';

const MAX_TOKENS = 50_000;
const MAX_BATCH = 100;
const MAX_KIB = 256;
/** With any of these fields, a server runs a document that it has stored. */
const STORED = ['id', 'documentId', 'doc_id', 'queryId'];

export const graphql: Reader = {
  needs: () => 'body',
  read(request, document) {
    const documents = documentsIn(request, document).map(parseDocument);
    const fields = documents.flatMap(rootFields);
    const aliased = aliasedFields(documents);
    if (fields.length === 0 || request.isWebSocket || valuesOf(request.headers, 'sec-websocket-key').length > 0)
      refuse();
    // Aliases and batches run one mutation many times.
    return [...groupBy(fields, (text) => text)].map(([text, { length }]) =>
      text.startsWith('mutation ') ? { text, aliased, calls: length } : { text, aliased },
    );
  },
};

function documentsIn(request: Request, document: () => Document): unknown[] {
  const isBare = mediaTypeOf(request) === 'application/graphql';
  const { json, form } = isBare ? { json: { query: decodeText(plainBody(request)) }, form: undefined } : document();
  const calls: unknown[] = json === undefined ? [] : [json].flat();
  const named = (name: string): unknown[] => [
    ...calls.flatMap((call) => membersOf(call, name)),
    ...[request.query, form].flatMap((text) => findInForm(text, name).values),
  ];
  if (calls.length > MAX_BATCH || named('query').length > MAX_BATCH)
    throw new Unreadable(`batch at most ${MAX_BATCH} GraphQL calls`);
  if (STORED.flatMap(named).length > 0 || calls.some((call) => membersOf(call, 'query').length === 0)) refuse();
  const sources = named('query');
  // The parser's own limit does not count comments.
  if (
    sources.reduce<number>((sum, source) => sum + (typeof source === 'string' ? source.length : 0), 0) >
    1024 * MAX_KIB
  )
    throw new Unreadable(`hold at most ${MAX_KIB} KiB of GraphQL, apart from its variables`);
  return sources;
}

function parseDocument(source: unknown): DocumentNode {
  try {
    return parse(source as string, { noLocation: true, maxTokens: MAX_TOKENS });
  } catch {
    throw new Unreadable(`be valid GraphQL of at most ${MAX_TOKENS} tokens`);
  }
}

function rootFields({ definitions }: DocumentNode): string[] {
  const fragments = new Map<string, SelectionSetNode>();
  const pending = new Map<string, Set<SelectionSetNode>>();
  for (const definition of definitions) {
    if (definition.kind === Kind.FRAGMENT_DEFINITION) {
      if (fragments.has(definition.name.value)) refuse();
      fragments.set(definition.name.value, definition.selectionSet);
    } else if (definition.kind === Kind.OPERATION_DEFINITION) {
      pending.set(definition.operation, (pending.get(definition.operation) ?? new Set()).add(definition.selectionSet));
    }
  }
  // A server merges the fields that have one alias.
  const fields = new Map<string, string>();
  for (const [type, sets] of pending) {
    // A set visits what is added to it meanwhile, and each only once, so a cycle of fragments ends.
    for (const { selections } of sets) {
      for (const selection of selections) {
        if (selection.kind === Kind.FIELD) {
          const text = `${type} ${selection.name.value}`;
          fields.set(`${text} ${(selection.alias ?? selection.name).value}`, text);
        } else if (selection.kind === Kind.INLINE_FRAGMENT) sets.add(selection.selectionSet);
        else sets.add(fragments.get(selection.name.value) ?? refuse());
      }
    }
  }
  return [...fields.values()];
}

function aliasedFields(documents: readonly DocumentNode[]): Set<string> {
  const names = new Set<string>();
  const pending: (DefinitionNode | SelectionNode)[] = documents.flatMap(({ definitions }) => definitions);
  for (const node of pending) {
    if (node.kind === Kind.FIELD && node.alias) names.add(node.name.value);
    if ('selectionSet' in node) for (const inner of node.selectionSet?.selections ?? []) pending.push(inner);
  }
  return names;
}

function refuse(): never {
  throw new Unreadable('hold whole GraphQL documents, not stored ones, and not open a WebSocket');
}
