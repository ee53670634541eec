/**
 * The link between a guest and its namespace. It is the same for every guest, so that a clone needs no
 * reconfiguration, and it is frozen into every snapshot: changing it strands them.
 */
export const LINK = {
  tap: 'tap0',
  gateway: '198.19.255.1',
  gatewayMac: '02:6f:6b:00:00:01',
  guest: '198.19.255.2',
  guestMac: '02:6f:6b:00:00:02',
  agentPort: 1021,
} as const;

/** The guest agent finds these among its variables. */
export const AGENT_SETTINGS = [
  `outkey_guest=${LINK.guest}`,
  `outkey_gateway=${LINK.gateway}`,
  `outkey_port=${LINK.agentPort}`,
];
