version: 1
preset: brave
about: Searches with Brave.

parameters:
  secret: { type: secret, about: the secret that holds the API key }
  env: { type: variable, default: BRAVE_API_KEY, about: where the guest finds the placeholder }

credentials:
  default: { secret: '${secret}', env: '${env}', inject: { header: x-subscription-token } }

rules:
  - allow: GET https://api.search.brave.com/res/v1/web/search
    credential: default

tests:
  - with: { secret: brave-key }
    cases:
      - allow: GET https://api.search.brave.com/res/v1/web/search?q=outkey
        credential: brave
      - deny: POST https://api.search.brave.com/res/v1/chat/completions
