version: 1
preset: gitlab
about: Clones and reads the named GitLab projects.

parameters:
  secret: { type: secret, about: the secret that holds an access token }
  url: { type: url, default: 'https://gitlab.com', about: "the server's URL" }
  projects: { type: path, list: true, about: 'the projects, as acme/app or acme/tools/app' }
  projectIds: { type: word, list: true, default: [], about: "the projects' numbers, for clients that use those" }
  push: { type: glob, list: true, default: [], about: 'branches to push to and delete, as agent/*' }
  mergeRequests: { type: flag, about: 'open merge requests, and comment on them' }
  issues: { type: flag, about: 'open issues, and comment on them' }
  account: { type: flag, default: true, about: 'read whose the token is, as `glab auth status` does' }
  env: { type: variable, list: true, default: GITLAB_TOKEN, about: where the guest finds the placeholder }

credentials:
  default:
    secret: ${secret}
    env: ${env}
    inject:
      - { header: PRIVATE-TOKEN }
      - bearer
      - { query: private_token }
      - { query: access_token }
      - { form: private_token }
      - { json: private_token }
    # A maintainer is shown this with a project, and can register a runner with it.
    redact: runners_token
  git: { secret: '${secret}', inject: { basic: { user: oauth2 } } }

# GitLab takes a project's path in any letter case.
rules:
  - allow: ${url}/${projects}
    git: [fetch, 'push ${push}']
    ignoreCase: true
    credential: git
    exposes: [private, egress]

  - allow: GET ${url}/api/v4/user
    if: account
    credential: default
  - allow: GET,HEAD ${url}/api/v4/projects/${projects:escaped}${each}
    each: &readable
      - ''
      - /issues/**
      - /jobs/**
      - /labels/**
      - /languages
      - /merge_requests/**
      - /milestones/**
      - /pipelines
      - /pipelines/*
      - /pipelines/*/jobs
      - /releases/**
      - /repository/**
    ignoreCase: true
    credential: default
    exposes: [private, untrusted]
  - {
      allow: 'GET,HEAD ${url}/api/v4/projects/${projectIds}${each}',
      each: *readable,
      credential: default,
      exposes: [private, untrusted],
    }

  - allow: POST ${url}/api/v4/projects/${projects:escaped}/${each}
    each: &writable
      - { if: mergeRequests, then: [merge_requests, merge_requests/*/notes] }
      - { if: issues, then: [issues, issues/*/notes] }
    # A line that starts with a slash is a quick action, which can merge, approve or move.
    body: &noActions
      description: &prose { optional: true, not: { glob: ['/*', "*\n/*", "*\r/*"] } }
      body: *prose
    ignoreCase: true
    credential: default
    record: [source_branch, target_branch, title]
    exposes: egress
  - {
      allow: 'POST ${url}/api/v4/projects/${projectIds}/${each}',
      each: *writable,
      body: *noActions,
      credential: default,
      record: [source_branch, target_branch, title],
      exposes: egress,
    }

  - deny: ${url}/${each}/**
    each:
      - oauth
      - jwt
      - api/v4/personal_access_tokens
      - api/v4/runners
      - api/v4/user/*
      - api/v4/*/*/access_tokens
      - api/v4/*/*/deploy_keys
      - api/v4/*/*/deploy_tokens
      - api/v4/*/*/triggers
    reason: This would hand out a credential or lasting access, which the gitlab preset never allows.

tests:
  - with: { secret: token, projects: acme/tools/app }
    cases:
      - { allow: 'https://gitlab.com/Acme/tools/App.git', git: fetch, credential: gitlab-git }
      - { allow: 'GET https://gitlab.com/api/v4/projects/acme%2Ftools%2Fapp', credential: gitlab }
      - allow: GET https://gitlab.com/api/v4/projects/acme%2ftools%2fapp/repository/files/src%2Fmain%2Ets/raw?ref=main
      - allow: GET https://gitlab.com/api/v4/user
      - { deny: 'https://gitlab.com/acme/tools/app', git: push agent/fix }
      - deny: GET https://gitlab.com/api/v4/projects/acme%2Ftools%2Fother/issues
      - deny: GET https://gitlab.com/api/v4/projects/acme%2Ftools%2Fapp%2Fissues
      - deny: GET https://gitlab.com/api/v4/projects/42/issues
      - deny: GET https://gitlab.com/api/v4/projects/acme%2Ftools%2Fapp/variables
      - deny: GET https://gitlab.com/api/v4/projects/acme%2Ftools%2Fapp/pipelines/1/variables
      - deny: POST https://gitlab.com/api/v4/projects/acme%2Ftools%2Fapp/merge_requests
      - deny: POST https://gitlab.com/api/graphql
  - with:
      secret: token
      url: https://git.example.com
      projects: acme/app
      projectIds: 42
      push: agent/*
      mergeRequests: true
      issues: true
    cases:
      - { allow: 'https://git.example.com/acme/app', git: push agent/fix }
      - allow: POST https://git.example.com/api/v4/projects/acme%2Fapp/merge_requests
        body: { title: Fix, description: "See a/b.\nAnd c/d." }
      - { allow: 'POST https://git.example.com/api/v4/projects/42/issues/3/notes', body: { body: Done. } }
      - { deny: 'POST https://git.example.com/api/v4/projects/42/merge_requests/3/notes', body: { body: /merge } }
      - deny: POST https://git.example.com/api/v4/projects/42/merge_requests
        body: { description: "Fix.\n/approve" }
      - { deny: 'https://git.example.com/acme/app', git: push main }
      - deny: PUT https://git.example.com/api/v4/projects/42/merge_requests/3/merge
      - deny: POST https://git.example.com/api/v4/projects/42/repository/commits
      - deny: POST https://git.example.com/api/v4/personal_access_tokens/self/rotate
