version: 1
preset: registry
about: Pulls container images from one registry.

parameters:
  url: { type: url, about: "the registry's URL, without /v2" }
  repos: { type: glob, list: true, about: 'the repositories, such as acme/app or library/*' }
  tokenUrl: { type: url, optional: true, needs: service, about: "the realm in the registry's WWW-Authenticate" }
  service: { type: text, optional: true, needs: tokenUrl, about: "the service in the registry's WWW-Authenticate" }
  blobs: { type: url, list: true, default: [], about: 'other URLs below which the registry keeps its layers' }
  secret: { type: secret, optional: true, needs: user, about: the secret that holds a private registry's password }
  user: { type: text, optional: true, needs: secret, about: the user that goes with it }

credentials:
  default:
    if: secret
    secret: ${secret}
    inject: { unless: tokenUrl, basic: { user: '${user}' } }
    mint:
      if: tokenUrl
      registry: { tokenUrl: '${tokenUrl}', service: '${service}', user: '${user}', repos: '${repos}' }

rules:
  - allow: GET,HEAD ${url}/${each}
    each: [v2/, 'v2/${repos}/manifests/*', 'v2/${repos}/blobs/*', 'v2/${repos}/referrers/*', 'v2/${repos}/tags/list']
    credential: default
    exposes: untrusted
  - allow: GET,HEAD ${blobs}/**
    exposes: untrusted

  # Without a password, the guest asks for its own token, which opens only what is public.
  - allow: GET ${tokenUrl}
    if: tokenUrl
    unless: secret
  - deny: ${tokenUrl}
    if: [tokenUrl, secret]
    reason: Outkey gets this registry's tokens itself. The registry refused one, so check the image's name and the user's rights.

tests:
  - with:
      url: https://registry.example.com
      repos: library/*
      tokenUrl: https://auth.example.com/token
      service: registry.example.com
      blobs: https://layers.example.com/v2
    cases:
      - { allow: 'GET https://registry.example.com/v2/', credential: null }
      - allow: GET https://auth.example.com/token?scope=repository:library/debian:pull
      - allow: HEAD https://registry.example.com/v2/library/debian/manifests/13
      - allow: GET https://registry.example.com/v2/library/debian/blobs/sha256:0123
      - allow: GET https://layers.example.com/v2/blobs/01/23/data?signature=1
      - deny: GET https://registry.example.com/v2/other/app/manifests/latest
      - deny: GET https://registry.example.com/v2/_catalog
      - deny: PUT,DELETE https://registry.example.com/v2/library/debian/manifests/13
      - deny: POST https://registry.example.com/v2/library/debian/blobs/uploads/
      - deny: POST https://auth.example.com/token
  - with:
      url: https://registry.example.com
      repos: [acme/app, acme/tools/base]
      tokenUrl: https://auth.example.com/token
      service: registry.example.com
      secret: password
      user: bot
    cases:
      - { allow: 'GET https://registry.example.com/v2/acme/tools/base/manifests/1', credential: registry }
      - deny: GET,POST https://auth.example.com/token?scope=repository:acme/app:push
      - deny: GET https://registry.example.com/v2/acme/other/manifests/1
  - with: { url: 'https://registry.example.com', repos: acme/*, secret: password, user: 'robot$ci' }
    cases:
      - { allow: 'GET https://registry.example.com/v2/', credential: registry }
      - { allow: 'GET https://registry.example.com/v2/acme/app/tags/list', credential: registry }
      - deny: PATCH https://registry.example.com/v2/acme/app/blobs/uploads/1
