// Takes the tools that a policy would refuse out of an MCP server's list, so that a model does not try them.
import { parseJson } from '../../../core/text.ts';
import type { Rewrite } from './rewrite.ts';

export function filterTools(isListed: (tool: string) => boolean): Rewrite {
  return (text) => {
    const parsed = parseJson(text);
    const messages = [parsed].flat() as ({ result?: { tools?: unknown } } | null)[];
    const results = messages.flatMap((message) =>
      Array.isArray(message?.result?.tools) ? (message.result as { tools: ({ name?: unknown } | null)[] }) : [],
    );
    for (const result of results)
      result.tools = result.tools.filter((tool) => typeof tool?.name === 'string' && isListed(tool.name));
    return results.length > 0 ? JSON.stringify(parsed) : undefined;
  };
}
