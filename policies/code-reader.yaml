# Clones one GitHub repository, reads its issues and calls Anthropic's models. It can change nothing on GitHub.
version: 1
name: code-reader

use:
  - { preset: github@2, secret: github-token, repos: [acme/app] }
  - { preset: anthropic@2, secret: anthropic-key }

tests:
  - allow: POST https://github.com/acme/app.git/git-upload-pack
    credential: github-git
  - deny: POST https://github.com/acme/app.git/git-receive-pack
  - deny: POST https://api.github.com/repos/acme/app/issues
  - deny: GET https://api.github.com/repos/acme/other/issues
  - deny: POST https://api.anthropic.com/v1/files
