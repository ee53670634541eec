version: 1
preset: pip
about: Installs packages from one Python index, with pip or uv.

parameters:
  url: { type: url, about: "the index's URL, as in pip's index-url" }
  files: { type: url, list: true, default: [], about: 'other URLs below which the index keeps its files' }
  secret: { type: secret, optional: true, about: the secret that holds a private index's password }
  user: { type: word, default: __token__, about: the user that goes with it }
  privateFiles:
    { type: url, list: true, default: [], needs: secret, about: 'as files, but the secret is sent there too' }

credentials:
  default: { if: secret, secret: '${secret}', inject: { basic: { user: '${user}' } } }

rules:
  - allow: GET,HEAD ${each}/**
    each: ['${url}', '${privateFiles}']
    credential: default
    exposes: untrusted
  - allow: GET,HEAD ${files}/**
    exposes: untrusted

tests:
  - with: { url: 'https://pip.example.com/simple/', files: 'https://files.example.com/packages' }
    cases:
      - { allow: 'GET https://pip.example.com/simple/requests/', credential: null }
      - allow: GET,HEAD https://files.example.com/packages/ab/torch-2.0%2Bcpu-py3-none-any.whl
      - deny: POST https://pip.example.com/simple/
      - deny: POST https://pip.example.com/legacy/
      - deny: GET,POST https://pip.example.com/_/oidc/mint-token
      - deny: GET https://pip.example.com/simple/../manage/account/token/
  - with:
      url: https://mirror.example.com/pip/simple
      privateFiles: https://mirror.example.com/pip/packages
      files: https://files.example.com
      secret: password
    cases:
      - { allow: 'GET https://mirror.example.com/pip/simple/app/', credential: pip }
      - { allow: 'GET https://mirror.example.com/pip/packages/app-1.0.tar.gz', credential: pip }
      - { allow: 'GET https://files.example.com/app-1.0.tar.gz', credential: null }
      - deny: GET https://mirror.example.com/api/security/apiKey
