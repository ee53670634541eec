version: 1
preset: apt
about: Installs packages from apt repositories.

parameters:
  url: { type: url, list: true, about: "the repositories' URLs, as in sources.list" }
  secret: { type: secret, optional: true, needs: user, about: the secret that holds their password }
  user: { type: word, optional: true, needs: secret, about: the user that goes with it }

credentials:
  default: { if: secret, secret: '${secret}', inject: { basic: { user: '${user}' } } }

rules:
  - allow: GET,HEAD ${url}/${each}/**
    each: [dists, pool]
    credential: default
    exposes: untrusted

tests:
  - with: { url: ['http://apt.example.com/debian', 'http://apt.example.com/debian-security/'] }
    cases:
      - { allow: 'GET http://apt.example.com/debian/dists/stable/InRelease', credential: null }
      - allow: GET http://apt.example.com/debian-security/pool/main/g/gcc/g%2b%2b_4%3a12.2~rc1_amd64.deb
      - deny: PUT,POST http://apt.example.com/debian/pool/main/a/app.deb
      - deny: GET http://apt.example.com/other/dists/stable/InRelease
      - deny: GET http://apt.example.com/debian/pool/../../admin
  - with: { url: 'https://mirror.example.com/apt', secret: password, user: bot }
    cases:
      - { allow: 'GET https://mirror.example.com/apt/dists/stable/InRelease', credential: apt }
      - deny: GET http://mirror.example.com/apt/dists/stable/InRelease
