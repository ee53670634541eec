version: 1
preset: github
about: Clones and reads the named GitHub repositories.

parameters:
  secret: { type: secret, about: "the secret that holds a token, or a GitHub App's private key" }
  repos: { type: repo, list: true, about: 'the repositories, as acme/app or acme/*' }
  except: { type: repo, list: true, default: [], about: 'repositories to refuse on every host, beside acme/*' }
  push: { type: glob, list: true, default: [], about: 'branches to push to and delete, as agent/*' }
  pullRequests: { type: flag, about: open pull requests }
  issues: { type: flag, about: 'open issues, and comment on issues and pull requests' }
  graphql: { type: flag, about: 'allow the GraphQL that gh needs, which reaches every repository that the token does' }
  downloads: { type: flag, about: "download release assets, from hosts that serve everybody's" }
  account: { type: flag, default: true, about: 'read whose the token is, as `gh auth status` does' }
  repoIds: { type: word, list: true, default: [], about: "the repositories' numbers, which links to a next page use" }
  appId:
    { type: word, optional: true, needs: installationId, about: 'a GitHub App, whose tokens are narrowed to repos' }
  installationId: { type: word, optional: true, needs: appId, about: "the number of the App's installation" }
  clientId:
    { type: word, optional: true, needs: refreshToken, about: "an OAuth client, whose secret is then the client's" }
  refreshToken:
    {
      type: secret,
      optional: true,
      needs: clientId,
      about: "the secret that `outkey connect` stores the user's token in",
    }
  env: { type: variable, list: true, default: [GH_TOKEN, GITHUB_TOKEN], about: where the guest finds the placeholder }

# Git's first request has no key to say which slot it wants, and git takes only Basic.
credentials:
  default:
    secret: ${secret}
    env: ${env}
    inject: [bearer, { basic: { user: x-access-token } }]
    # A private repository comes with a token that clones it, also inside a pull request or a workflow run.
    redact: temp_clone_token
    mint: &app
      if: appId | clientId
      githubApp: { if: appId, appId: '${appId}', installationId: '${installationId}', repos: '${repos}' }
      oauth2:
        if: clientId
        tokenUrl: https://github.com/login/oauth/access_token
        clientId: ${clientId}
        clientAuth: body
        refreshToken: ${refreshToken}
    # A GitHub App ignores scopes, and gives its own permissions.
    consent: &consent
      if: clientId
      url: https://github.com/login/oauth/authorize
      deviceUrl: https://github.com/login/device/code
      scopes: repo
      account: { url: 'https://api.github.com/user', id: id, name: login }
  git:
    secret: ${secret}
    inject: { basic: { user: x-access-token } }
    mint: *app
    consent: *consent

# GitHub takes an owner's and a repository's name in any letter case.
rules:
  - allow: https://github.com/${repos}
    ignoreCase: true
    git: [fetch, 'push ${push}']
    credential: git
    exposes: [private, egress]
  - allow: GET,HEAD https://github.com/${repos}/${each}/**
    ignoreCase: true
    each: [archive, raw, { if: downloads, then: releases/download }, { if: downloads, then: releases/latest/download }]
    credential: git
    exposes: private

  - allow: GET,HEAD https://api.github.com/${each}
    if: account
    each: ['', user, rate_limit]
    credential: default
  - allow: GET,HEAD https://api.github.com/repos/${repos}
    ignoreCase: true
    credential: default
    exposes: private
  - allow: GET,HEAD https://api.github.com/repos/${repos}/${each}/**
    ignoreCase: true
    each:
      &readable [
        actions/artifacts,
        actions/jobs,
        actions/runs,
        actions/workflows,
        branches,
        check-runs,
        check-suites,
        commits,
        compare,
        contents,
        contributors,
        git,
        issues,
        labels,
        languages,
        license,
        milestones,
        pulls,
        readme,
        releases,
        statuses,
        tags,
        tarball,
        topics,
        zipball,
      ]
    credential: default
    exposes: [private, untrusted]
  - allow: GET,HEAD https://api.github.com/repositories/${repoIds}/${each}/**
    each: *readable
    credential: default
    exposes: [private, untrusted]
  # This host answers 404 to a token that it does not know, even for a public file.
  - allow: GET,HEAD https://raw.githubusercontent.com/${repos}/**
    ignoreCase: true
    credential: default
    exposes: private
  # GitHub's links to these hosts carry a short-lived token of their own.
  - allow: GET,HEAD https://codeload.github.com/${repos}/**
    ignoreCase: true
    exposes: private
  - allow: GET,HEAD https://${each}.githubusercontent.com/**
    if: downloads
    each: [objects, release-assets]
    exposes: untrusted

  - allow: POST https://api.github.com/repos/${repos}/pulls
    ignoreCase: true
    if: pullRequests
    credential: default
    record: [head, base, title]
    exposes: egress
  - allow: POST https://api.github.com/repos/${repos}/${each}
    ignoreCase: true
    if: issues
    each: [issues, issues/*/comments]
    credential: default
    record: title
    exposes: egress

  # GraphQL names a repository by an opaque id, or reaches it from another, so no rule can keep it to `repos`.
  - allow: POST https://api.github.com/graphql
    if: graphql
    graphql:
      - query
      - { if: pullRequests, then: mutation createPullRequest }
      - { if: issues, then: [mutation createIssue, mutation addComment] }
    body: { query: { not: { glob: '*tempCloneToken*' } } }
    credential: default
    exposes: [private, untrusted, egress]

  - deny: https://${each}/**
    each:
      - api.github.com/repos/${except}
      - codeload.github.com/${except}
      - raw.githubusercontent.com/${except}
      - github.com/${except}
      - github.com/${except}.git
      - github.com/${except}.wiki
      - github.com/${except}.wiki.git
    reason: The policy leaves this repository out.

  - deny: https://${each}
    each:
      # With an App, Outkey answers this itself, with a placeholder.
      - { unless: appId, then: api.github.com/app/installations/*/access_tokens }
      - api.github.com/app-manifests/**
      - api.github.com/applications/**
      - api.github.com/authorizations/**
      - github.com/login/**
    reason: &minting This would hand out a credential or lasting access, which the github preset never allows.
  - deny: POST https://api.github.com/${each}/actions/runners/*
    each: [repos/*/*, repositories/*, orgs/*, organizations/*, enterprises/*]
    reason: *minting
  - deny: POST https://api.github.com/${each}/keys
    each: [repos/*/*, repositories/*, user]
    reason: *minting

tests:
  - with: { secret: token, repos: acme/app }
    cases:
      - { allow: 'https://github.com/acme/app.git', git: fetch, credential: github-git }
      - { allow: 'GET https://github.com/acme/app/info/refs?service=git-upload-pack', credential: github-git }
      - { allow: 'GET,HEAD https://api.github.com/repos/acme/app', credential: github }
      - allow: GET https://api.github.com/repos/acme/app/contents/src/main.ts?ref=main
      - allow: GET https://api.github.com/repos/acme/app/branches/agent%2Ffix
      - { allow: 'GET https://codeload.github.com/acme/app/legacy.tar.gz/refs/heads/main', credential: null }
      - { allow: 'https://github.com/Acme/App', git: fetch, credential: github-git }
      - { allow: 'GET https://api.github.com/repos/ACME/app/issues', credential: github }
      - { allow: 'GET https://raw.githubusercontent.com/acme/app/main/run.sh', credential: github }
      - allow: GET https://github.com/acme/app/archive/refs/heads/main.zip
      - allow: GET https://api.github.com/repos/acme/app/actions/artifacts
      - allow: GET https://api.github.com/
      - allow: GET https://api.github.com/user
      - deny: GET https://api.github.com/user/repos
      - deny: GET https://github.com/acme/app/releases/download/v1/app.tgz
      - deny: GET https://github.com/acme/app.git/info/refs?service=git-receive-pack
      - { deny: 'https://github.com/acme/app.git', git: push agent/fix }
      - { deny: 'https://github.com/acme/app-private.git', git: fetch }
      - deny: GET https://api.github.com/repos/acme/other/issues
      - deny: GET https://api.github.com/repos/acme/app/contents/../../other/contents
      - deny: GET https://api.github.com/repositories/42/issues
      - deny: GET https://api.github.com/search/code?q=password
      - deny: GET https://api.github.com/repos/acme/app/hooks
      - deny: GET https://api.github.com/repos/acme/app/actions/variables
      - deny: GET https://raw.githubusercontent.com/outsider/app/main/run.sh
      - deny: POST https://api.github.com/repos/acme/app/pulls
      - deny: POST https://api.github.com/repos/acme/app/issues
      - deny: POST https://api.github.com/gists
      - { deny: 'POST https://api.github.com/graphql', body: { query: '{ viewer { login } }' } }
      - deny: POST https://api.github.com/app/installations/7/access_tokens
      - deny: POST https://api.github.com/repos/acme/app/actions/runners/registration-token
      - deny: POST https://api.github.com/repos/acme/app/keys
      - deny: POST https://github.com/login/oauth/access_token
  - with: { secret: token, repos: [acme/app], push: ['agent/*'], pullRequests: true, issues: true, repoIds: 42 }
    cases:
      - { allow: 'https://github.com/acme/app', git: push agent/fix, credential: github-git }
      - allow: POST https://api.github.com/repos/acme/app/pulls
      - allow: POST https://api.github.com/repos/acme/app/issues/3/comments
      - allow: GET https://api.github.com/repositories/42/issues?page=2
      - { deny: 'https://github.com/acme/app', git: push main }
      - { deny: 'https://github.com/acme/app', git: delete main }
      - { deny: 'https://github.com/acme/app', git: push refs/tags/agent/v1 }
      # Other ways to move a branch.
      - deny: PUT,DELETE https://api.github.com/repos/acme/app/contents/README.md
      - deny: PATCH,DELETE https://api.github.com/repos/acme/app/git/refs/heads/main
      - deny: POST https://api.github.com/repos/acme/app/merges
      - deny: PUT https://api.github.com/repos/acme/app/pulls/3/merge
      - deny: POST https://api.github.com/repos/acme/app/pulls/3/reviews
      - deny: POST https://api.github.com/repos/acme/app/actions/workflows/ci.yml/dispatches
      - deny: POST https://api.github.com/repos/acme/app/forks
      - deny: PUT https://api.github.com/repos/acme/app/collaborators/outsider
  - with: { secret: token, repos: acme/*, except: acme/Vault, downloads: true, account: false }
    cases:
      - allow: GET https://github.com/acme/app/releases/download/v1/app.tgz
      - { allow: 'GET https://release-assets.githubusercontent.com/asset/1/2?sig=3', credential: null }
      - deny: GET https://api.github.com/user
      - { deny: 'https://github.com/ACME/vault.git', git: fetch }
      - { deny: 'https://github.com/acme/vault.wiki.git', git: fetch }
      - deny: GET https://api.github.com/repos/acme/VAULT/contents/key
      - deny: GET https://codeload.github.com/acme/vault/tar.gz/main
      - deny: GET https://raw.githubusercontent.com/acme/%76ault/main/key
      - deny: GET https://github.com/acme/vault/archive/main.zip
  - with: { secret: token, repos: acme/*, graphql: true }
    cases:
      - { allow: 'https://github.com/acme/other.git', git: fetch }
      - { allow: 'POST https://api.github.com/graphql', body: { query: '{ viewer { login } }' }, credential: github }
      - { deny: 'https://github.com/outsider/app.git', git: fetch }
      - deny: POST https://api.github.com/graphql
        body:
          &open { query: 'mutation Open($input: CreatePullRequestInput!) { createPullRequest(input: $input) { id } }' }
      - deny: POST https://api.github.com/graphql
        body: { query: '{ repository(owner: "acme", name: "app") { name: tempCloneToken } }' }
  - with: { secret: app-key, repos: acme/app, appId: 1, installationId: 7, graphql: true, pullRequests: true }
    cases:
      - { allow: 'POST https://api.github.com/graphql', body: *open }
      - deny: POST https://api.github.com/graphql
        body: { query: 'mutation { createPullRequest: mergePullRequest(input: {}) { id } }' }
      - deny: POST https://api.github.com/graphql
        body: { query: 'mutation { createPullRequest(input: {}) { id } updateRef(input: {}) { id } }' }
      - { allow: 'POST https://api.github.com/app/installations/7/access_tokens', credential: null }
      - deny: POST https://api.github.com/app/installations/8/access_tokens
