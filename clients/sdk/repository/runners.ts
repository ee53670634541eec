// Says what would run a file without being asked to. The console's page is built from this too, so it imports nothing.

const KINDS: Readonly<Record<string, readonly string[]>> = {
  CI: [
    ...['.github/workflows/', '.github/actions/', '.gitlab-ci.yml', '.gitlab/', '.circleci/', '.buildkite/'],
    ...['.forgejo/', '.gitea/', '.woodpecker/', 'jenkinsfile', 'azure-pipelines.yml', 'bitbucket-pipelines.yml'],
    ...['.travis.yml', '.drone.yml', 'cloudbuild.yaml', 'action.yml'],
  ],
  editor: [
    '.vscode/',
    '.idea/',
    '.zed/',
    '.devcontainer/',
    '.devcontainer.json',
    '.nvim.lua',
    '.exrc',
    '.dir-locals.el',
  ],
  hook: ['.husky/', '.githooks/', '.pre-commit-config.yaml', 'lefthook.yml', '.lefthook.yml', '.lefthook/'],
  git: ['.gitattributes', '.gitmodules', '.lfsconfig'],
  shell: ['.envrc', 'mise.toml', '.mise.toml', '.cargo/'],
  'package manager': [
    'package.json',
    '.npmrc',
    '.yarnrc',
    '.yarnrc.yml',
    '.yarn/',
    '.pnpmfile.cjs',
    'setup.py',
    'node_modules/',
    '.venv/',
  ],
  agent: ['.claude/', '.codex/', '.cursor/', '.gemini/', '.opencode/', 'opencode.json', '.mcp.json'],
};

/** `hooks` is the repository's own folder of hooks. */
export function runnerOf(path: string, hooks?: string): string | undefined {
  // Letter case does not count on macOS or Windows.
  const folded = `/${path.toLowerCase()}`;
  if (hooks && `${folded}/`.startsWith(`/${hooks.toLowerCase()}/`)) return 'hook';
  if (folded.endsWith('.code-workspace')) return 'editor';
  // Git takes a folder with a HEAD for a repository, and obeys its configuration.
  if (path === 'HEAD' || path.endsWith('/HEAD')) return 'git';
  // A link may stand in for a whole folder.
  const fits = (name: string): boolean =>
    name.endsWith('/') ? `${folded}/`.includes(`/${name}`) : folded.endsWith(`/${name}`);
  return Object.keys(KINDS).find((kind) => KINDS[kind]?.some(fits));
}
