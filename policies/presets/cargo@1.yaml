version: 1
preset: cargo
about: Downloads crates from one sparse registry.

parameters:
  url: { type: url, about: "the index's URL, without sparse+" }
  files: { type: url, list: true, default: [], about: "other URLs below which it keeps its crates: config.json's dl" }
  secret: { type: secret, optional: true, about: the secret that holds a private registry's token }
  privateFiles:
    { type: url, list: true, default: [], needs: secret, about: 'as files, but the secret is sent there too' }
  env: { type: variable, list: true, default: CARGO_REGISTRY_TOKEN, about: where the guest finds the placeholder }

# Cargo sends a token as the whole header, with no scheme.
credentials:
  default: { if: secret, secret: '${secret}', env: '${env}', inject: { header: Authorization } }

rules:
  - allow: GET,HEAD ${url}/${each}
    each: [config.json, 1/*, 2/*, '*/*/*']
    credential: default
    exposes: untrusted
  - allow: GET,HEAD ${privateFiles}/**
    credential: default
    exposes: untrusted
  - allow: GET,HEAD ${files}/**
    exposes: untrusted
  # No folder of an index has three letters.
  - deny: ${url}/api/*/*
    reason: This is the registry's API, which the cargo preset never allows.

tests:
  - with: { url: 'https://index.example.com', files: 'https://files.example.com/crates' }
    cases:
      - { allow: 'GET https://index.example.com/config.json', credential: null }
      - allow: GET https://index.example.com/se/rd/serde
      - allow: GET https://index.example.com/3/l/log
      - allow: GET https://files.example.com/crates/serde/1.0.0/download
      - deny: PUT https://index.example.com/api/v1/crates/new
      - deny: GET https://index.example.com/api/v1/me/tokens
      - deny: GET https://index.example.com/api/security/apiKey
  - with: { url: 'https://mirror.example.com/index', privateFiles: 'https://mirror.example.com/crates', secret: token }
    cases:
      - { allow: 'GET https://mirror.example.com/index/2/cc', credential: cargo }
      - { allow: 'GET https://mirror.example.com/crates/cc/1.0.0/download', credential: cargo }
      - deny: DELETE https://mirror.example.com/crates/cc/1.0.0/yank
