# Clones one GitHub repository, reads its issues and calls one model. It can change nothing on GitHub.
version: 1
name: code-reader

credentials:
  github-api: { secret: github-token, env: GITHUB_TOKEN, inject: bearer }
  github-git: { secret: github-token, inject: { basic: { user: x-access-token } } }
  anthropic: { secret: anthropic-key, env: ANTHROPIC_API_KEY, inject: { header: x-api-key } }

rules:
  - allow: GET https://github.com/acme/app.git/info/refs
    credential: github-git
  - allow: POST https://github.com/acme/app.git/git-upload-pack
    credential: github-git
  - allow: GET https://api.github.com/repos/acme/app/issues/**
    credential: github-api
  - allow: POST https://api.anthropic.com/v1/messages
    credential: anthropic

tests:
  - allow: POST https://github.com/acme/app.git/git-upload-pack
    credential: github-git
  - deny: POST https://github.com/acme/app.git/git-receive-pack
  - deny: POST https://api.github.com/repos/acme/app/issues
  - deny: GET https://api.github.com/repos/acme/other/issues
  - deny: POST https://api.anthropic.com/v1/files
