version: 1
preset: tavily
about: Searches the web with Tavily.

parameters:
  secret: { type: secret, about: the secret that holds the API key }
  fetch: { type: flag, about: 'allow extract, crawl and map, with which Tavily fetches any URL for the agent' }
  env: { type: variable, list: true, default: TAVILY_API_KEY, about: where the guest finds the placeholder }

credentials:
  default: { secret: '${secret}', env: '${env}', inject: [bearer, { json: api_key }] }

rules:
  - allow: POST https://api.tavily.com/${each}
    each: [search, { if: fetch, then: [extract, crawl, map] }]
    credential: default
    effect: read
    exposes: [untrusted, { if: fetch, then: egress }]
    # A key in a body that is labelled as something else would not be seen.
    headers: { content-type: { glob: [application/json, application/json;*] } }

tests:
  - with: { secret: key }
    cases:
      - { allow: 'POST https://api.tavily.com/search', body: { query: outkey }, credential: tavily }
      - { deny: 'POST https://api.tavily.com/search', body: { api_key: a }, headers: { content-type: text/plain } }
      - { deny: 'POST https://api.tavily.com/extract', body: &page { urls: ['https://example.com'] } }
      - { deny: 'POST https://api.tavily.com/crawl', body: *page }
      - { deny: 'POST https://api.tavily.com/search/../map', body: *page }
  - with: { secret: key, fetch: true }
    cases:
      - { allow: 'POST https://api.tavily.com/extract', body: *page }
      - { deny: 'POST https://api.tavily.com/research', body: *page }
