version: 1
preset: go
about: Downloads Go modules from one module proxy.

parameters:
  url: { type: url, about: "the proxy's URL, as in GOPROXY" }
  modules: { type: glob, list: true, optional: true, about: 'the only modules to allow, with all below them' }
  checksums: { type: url, optional: true, about: "the checksum database's URL, if the proxy does not serve it" }
  files: { type: url, list: true, default: [], about: 'other URLs below which the proxy keeps its archives' }
  secret: { type: secret, optional: true, needs: user, about: the secret that holds a private proxy's password }
  user: { type: word, optional: true, needs: secret, about: the user that goes with it }

credentials:
  default: { if: secret, secret: '${secret}', inject: { basic: { user: '${user}' } } }

rules:
  - allow: GET,HEAD ${url}/${each}
    each:
      - { unless: modules, then: '**' }
      - ${modules}/**
      - { if: modules, then: [sumdb/*/supported, sumdb/*/latest, sumdb/*/tile/**] }
      - sumdb/*/lookup/${modules}@*
      - sumdb/*/lookup/${modules}/**
    credential: default
    exposes: [untrusted, { unless: modules, then: egress }]
  # A lookup has the database fetch the module, so it is held to the same list.
  - allow: GET ${checksums}/${each}
    each: [latest, tile/**, { unless: modules, then: lookup/** }, 'lookup/${modules}@*', 'lookup/${modules}/**']
  - allow: GET,HEAD ${files}/**
    exposes: untrusted

tests:
  - with: { url: 'https://go.example.com', checksums: 'https://sums.example.com' }
    cases:
      - { allow: 'GET https://go.example.com/example.org/%21acme/lib/@v/v1.0.0.zip', credential: null }
      - allow: GET https://sums.example.com/lookup/example.org/lib@v1.0.0
      - allow: GET https://sums.example.com/tile/8/0/001
      - deny: PUT,POST https://go.example.com/example.org/lib/@v/v1.0.0.zip
      - deny: GET https://example.org/lib?go-get=1
  - with:
      url: https://mirror.example.com/go
      modules: example.org/lib
      checksums: https://sums.example.com
      secret: password
      user: bot
    cases:
      - { allow: 'GET https://mirror.example.com/go/example.org/lib/v2/@v/list', credential: go }
      - allow: GET https://mirror.example.com/go/sumdb/sums.example.com/lookup/example.org/lib@v1.0.0
      - allow: GET https://sums.example.com/lookup/example.org/lib/v2@v2.0.0
      - deny: GET https://mirror.example.com/go/outsider.example.net/stolen/@v/list
      - deny: GET https://mirror.example.com/go/sumdb/sums.example.com/lookup/outsider.example.net/stolen@v1.0.0
      - deny: GET https://sums.example.com/lookup/outsider.example.net/stolen@v1.0.0
      - deny: GET https://mirror.example.com/api/security/apiKey
