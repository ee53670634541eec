import type { Mint } from '../policy/mint-kinds.ts';
import type { DiscoveredClient } from '../secrets/secret-rows.ts';
import { awsRoleMinter } from './aws-role.ts';
import { githubAppMinter } from './github-app.ts';
import { googleMinter } from './google.ts';
import type { Minter } from './minter.ts';
import { mcpMinter, oauth2Minter } from './oauth2.ts';
import { registryMinter } from './registry.ts';

/** `discovered` is what a consent found out about an MCP server. */
export function minterFor(mint: Mint, discovered?: DiscoveredClient): Minter {
  switch (mint.kind) {
    case 'oauth2':
      return oauth2Minter(mint);
    case 'mcp':
      return mcpMinter(discovered);
    case 'githubApp':
      return githubAppMinter(mint);
    case 'google':
      return googleMinter(mint);
    case 'awsRole':
      return awsRoleMinter(mint);
    case 'registry':
      return registryMinter(mint);
  }
}
