# Reads acme/app, pushes to agent/*, opens pull requests, installs packages, calls one model and posts in one channel.
version: 1
name: coding-agent
use:
  - preset: github@2
    secret: github-token
    repos: [acme/app]
    push: ['agent/*']
    pullRequests: true # through REST; `gh pr create` also needs `graphql: true`
  - { preset: npm@2, url: 'https://npm.example.com' }
  - { preset: pip, url: 'https://pip.example.com/simple', files: 'https://pip.example.com/packages' }
  - { preset: apt, url: 'http://apt.example.com/debian' }
  - { preset: anthropic@2, secret: anthropic-key, models: [claude-sonnet-4-5], budget: 2000/day }
  - { preset: slack@2, secret: slack-token, channels: [C0123456789], post: true, read: false }
tests:
  - { allow: 'https://github.com/acme/app', git: push agent/fix }
  - { deny: 'https://github.com/acme/app', git: push main }
  - allow: POST https://api.github.com/repos/acme/app/pulls
  - deny: PUT https://api.github.com/repos/acme/app/pulls/1/merge
  - allow: GET https://npm.example.com/left-pad
  - deny: PUT https://npm.example.com/left-pad
  - { allow: 'POST https://api.anthropic.com/v1/messages', body: { model: claude-sonnet-4-5 } }
  - { deny: 'POST https://api.anthropic.com/v1/messages', body: { model: another } }
  - { allow: 'POST https://slack.com/api/chat.postMessage', body: { channel: C0123456789 } }
  - { deny: 'POST https://slack.com/api/chat.postMessage', body: { channel: C0987654321 } }
