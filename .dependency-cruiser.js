// Holds the order of folders that docs/architecture.md gives. Type imports count too.

/** Each folder or file may import only from those after it. */
const ORDER = [
  'clients/',

  'orchestrator/*.ts',
  'orchestrator/frontends/',
  'orchestrator/backup/',
  'orchestrator/teams/',
  'orchestrator/fleet/',
  'orchestrator/sandbox/',
  'orchestrator/templates/',
  'orchestrator/runtime/',
  'orchestrator/snapshots/',
  'orchestrator/auth/',
  'orchestrator/store/',
  'orchestrator/host/',

  'broker/standalone/',
  'broker/admin/',
  'broker/consent/',
  'broker/workers/',
  'broker/with-authority.ts',
  'broker/authority.ts',
  'broker/outbound.ts',
  'broker/proxy/',
  'broker/access/',
  'broker/policy-tools/',
  'broker/mint/',
  'broker/audit/',
  'broker/pki/',
  'broker/secrets/',
  'broker/policy/',
  'broker/inject/',
  'broker/net/',
  'broker/http/',
  'broker/store/',

  'guest-image/',
  'core/',
];

const patternOf = (entry) => `^${entry.replace('*', '[^/]+').replace(/\.ts$/, '\\.ts$')}`;
const PATTERNS = ORDER.map(patternOf);

export default {
  forbidden: [
    ...ORDER.slice(1).map((entry, index) => ({
      name: 'folder-order',
      comment: `${entry} imports from a folder above it. Move the shared idea down, or pass it in.`,
      severity: 'error',
      from: { path: patternOf(entry) },
      to: { path: PATTERNS.slice(0, index + 1) },
    })),
    {
      name: 'unlisted-folder',
      comment: 'This import leads to a folder that has no place in the order. Add it to .dependency-cruiser.js.',
      severity: 'error',
      from: {},
      to: { dependencyTypes: ['local'], path: '/', pathNot: PATTERNS },
    },
    {
      name: 'no-circle',
      comment: 'These files import each other in a circle. Move what they share into a file of its own.',
      severity: 'error',
      from: {},
      to: { circular: true },
    },
  ],
  options: {
    // TypeScript 7 has no JavaScript API for dependency-cruiser to parse with.
    parser: 'swc',
    // It does not let swc read JSX. The console is at the top of the order, and oxlint finds the circles in it.
    exclude: ['node_modules', '\\.tsx$'],
  },
};
