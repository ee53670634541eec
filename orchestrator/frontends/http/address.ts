import { isIPv6 } from 'node:net';

/** Where a listener of the daemon is. */
export interface Address {
  host: string;
  port: number;
}

export function formatAddress({ host, port }: Address): string {
  return `${isIPv6(host) ? `[${host}]` : host}:${port}`;
}
