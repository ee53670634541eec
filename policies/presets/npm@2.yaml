version: 1
preset: npm
about: Installs packages from one npm registry.

parameters:
  url: { type: url, about: "the registry's URL, as `npm config get registry` prints it" }
  files: { type: url, list: true, default: [], about: 'other URLs below which the registry keeps its tarballs' }
  secret: { type: secret, optional: true, about: the secret that holds a private registry's token }
  env: { type: variable, list: true, default: NPM_TOKEN, about: where the guest finds the placeholder }

credentials:
  default: { if: secret, secret: '${secret}', env: '${env}', inject: bearer }

rules:
  # A package, one version of it, and a tarball. A scope adds a segment, whether or not its slash is escaped.
  - allow: GET,HEAD ${url}/${each}
    each: ['*', '*/*', '*/*/*', '*/-/**', '*/*/-/**']
    credential: default
    exposes: untrusted
  # GitHub Packages has a path of its own for tarballs, which redirects to another host.
  - allow: GET,HEAD ${url}/download/@*/*/*/*
    credential: default
    exposes: untrusted
  - allow: GET,HEAD ${files}/**
    exposes: untrusted
  - allow: POST ${url}/-/npm/v1/security/advisories/bulk
    credential: default
    effect: read

  - deny: ${url}/-/${each}/**
    each: [npm/v1/tokens, npm/v1/oidc, user, v1/login, v1/done]
    reason: &minting This could hand out a credential, which the npm preset never allows.
  # Artifactory answers auth/SCOPE with an .npmrc that holds the caller's password, in base64.
  - deny: ${url}/auth/*
    if: secret
    reason: *minting

tests:
  - with: { url: 'https://npm.example.com/' }
    cases:
      - { allow: 'GET https://npm.example.com/left-pad', credential: null }
      - allow: GET https://npm.example.com/@acme%2fapp
      - allow: GET https://npm.example.com/left-pad/-/left-pad-1.3.0.tgz
      - allow: GET https://npm.example.com/@acme/app/-/app-1.0.0.tgz
      - allow: POST https://npm.example.com/-/npm/v1/security/advisories/bulk
      - deny: PUT,DELETE https://npm.example.com/left-pad
      - deny: PUT https://npm.example.com/-/package/left-pad/dist-tags/latest
      - deny: GET,POST https://npm.example.com/-/npm/v1/tokens
      - deny: GET,PUT https://npm.example.com/-/user/org.couchdb.user:bot
      - deny: GET https://npm.example.com/-/v1/done?sessionId=1
      - deny: POST https://npm.example.com/-/npm/v1/oidc/token/exchange/package/left-pad
  - with: { url: 'https://mirror.example.com/api/npm/all', secret: token }
    cases:
      - { allow: 'GET https://mirror.example.com/api/npm/all/@acme/app/-/@acme/app-1.0.0.tgz', credential: npm }
      - allow: GET https://mirror.example.com/api/npm/all/auth/-/auth-1.0.0.tgz
      - deny: GET https://mirror.example.com/api/npm/all/auth/@acme
      - deny: GET https://mirror.example.com/api/security/apiKey
      - deny: GET https://mirror.example.com/api/npm/all/..%2f..%2fsecurity
  - with: { url: 'https://packages.example.com', files: 'https://files.example.com', secret: token }
    cases:
      - { allow: 'GET https://packages.example.com/download/@acme/app/1.0.0/0123abcd', credential: npm }
      - { allow: 'GET https://files.example.com/blobs/0123?signature=1', credential: null }
      - deny: PUT https://files.example.com/blobs/0123
