// What goes into the root file system of each built-in template.

export const BUILT_IN_TEMPLATES = ['base', 'docker', 'browser', 'code-interpreter-v1'] as const;
export type BuiltIn = (typeof BUILT_IN_TEMPLATES)[number];

export interface NodePackage {
  name: string;
  version: string;
  sha512: string;
}

export interface RootRecipe {
  /** These folders of files/ are applied in order. */
  layers: readonly BuiltIn[];
  packages: readonly string[];
  nodePackages: readonly NodePackage[];
}

const BASE: RootRecipe = {
  layers: ['base'],
  packages: [
    ...['bash', 'ca-certificates', 'curl', 'git', 'iproute2', 'less', 'netbase', 'nodejs', 'openssl', 'passwd'],
    ...['procps', 'python3', 'python3-pip', 'python3-venv', 'python-is-python3', 'sudo'],
    ...['bzip2', 'file', 'jq', 'kmod', 'locales', 'make', 'mount', 'nano', 'openssh-server', 'patch', 'psmisc'],
    ...['rsync', 'tzdata', 'unzip', 'vim-tiny', 'wget', 'xz-utils', 'zip'],
  ],
  // Debian's npm is older, and brings 350 more packages and 117 MB.
  nodePackages: [
    {
      name: 'npm',
      version: '11.19.1',
      sha512: 'ztsxKxt/kkIaAs+2i0GU6I+DRmUdrNasxTZKJe9TCdSjKxlhah/4r/hl5ygMD6XAg1qZ9c2TNomR4qgOydp10g==',
    },
  ],
};

const PLAYWRIGHT_VERSION = '1.66.1';

export const ROOTS: Readonly<Record<BuiltIn, RootRecipe>> = {
  base: BASE,
  docker: {
    ...BASE,
    layers: ['base', 'docker'],
    packages: [...BASE.packages, 'docker.io', 'docker-cli', 'docker-buildx', 'docker-compose', 'iptables'],
  },
  browser: {
    layers: ['base', 'browser'],
    packages: [...BASE.packages, 'chromium', 'fonts-liberation', 'fonts-noto-color-emoji'],
    nodePackages: [
      ...BASE.nodePackages,
      {
        name: 'playwright',
        version: PLAYWRIGHT_VERSION,
        sha512: 'dc9JMi1mUPTn0lNKkxLZQBFbFV3pU2xJjjCKx6mNi20ipII36WjWGsf+Yh/J7HrL5dxl4QtR3G892K/FLabMPw==',
      },
      {
        name: 'playwright-core',
        version: PLAYWRIGHT_VERSION,
        sha512: 'lP5efAl+gYWinAxY57w9Nmrx84KG5xTxwNkMp+wygEFVXHLLjSIoVqRqW0DgJlLcTdr4qOKjyiyMb3tLHxJBAg==',
      },
    ],
  },
  // E2B's code interpreter clients ask for a template of this name.
  'code-interpreter-v1': {
    ...BASE,
    layers: ['base', 'code-interpreter-v1'],
    packages: [
      ...BASE.packages,
      ...['python3-ipykernel', 'python3-jupyter-client', 'python3-matplotlib', 'python3-numpy', 'python3-pandas'],
      ...['python3-pil', 'python3-requests'],
    ],
  },
};

export function isBuiltIn(name: string): name is BuiltIn {
  return (BUILT_IN_TEMPLATES as readonly string[]).includes(name);
}
