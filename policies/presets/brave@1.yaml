version: 1
preset: brave
about: Searches the web, news, images and videos with Brave.

parameters:
  secret: { type: secret, about: the secret that holds the API key }
  env:
    type: variable
    list: true
    default: [BRAVE_API_KEY, BRAVE_SEARCH_API_KEY]
    about: where the guest finds the placeholder

credentials:
  default: { secret: '${secret}', env: '${env}', inject: [{ header: x-subscription-token }, bearer] }

rules:
  - allow: GET https://api.search.brave.com/res/v1/${each}
    each: [web/search, news/search, images/search, videos/search, llm/context]
    credential: default
    exposes: untrusted
    # A goggle may be the URL of a file of ranking rules.
    query: { goggles: { present: false }, goggles_id: { present: false } }

tests:
  - with: { secret: key }
    cases:
      - { allow: 'GET https://api.search.brave.com/res/v1/web/search?q=outkey', credential: brave }
      - allow: GET https://api.search.brave.com/res/v1/news/search?q=outkey&count=3
      - deny: GET https://api.search.brave.com/res/v1/web/search?q=a&goggles=https://example.com/a.goggle
      - deny: POST https://api.search.brave.com/res/v1/chat/completions
      - deny: GET https://api-dashboard.search.brave.com/app/keys
