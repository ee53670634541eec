version: 1
preset: notion
about: Reads and searches the Notion pages that are shared with an integration.

parameters:
  secret: { type: secret, about: the secret that holds the integration's token }
  write: { type: flag, about: 'create and change pages and blocks, which includes moving them to the trash' }
  comment: { type: flag, about: add comments }
  clientId:
    { type: word, optional: true, needs: refreshToken, about: "an OAuth client, whose secret is then the client's" }
  refreshToken:
    {
      type: secret,
      optional: true,
      needs: clientId,
      about: "the secret that `outkey connect` stores the user's token in",
    }
  env:
    type: variable
    list: true
    default: [NOTION_TOKEN, NOTION_API_KEY]
    about: where the guest finds the placeholder

credentials:
  default:
    secret: ${secret}
    env: ${env}
    inject: bearer
    mint:
      if: clientId
      oauth2:
        tokenUrl: https://api.notion.com/v1/oauth/token
        clientId: ${clientId}
        refreshToken: ${refreshToken}
        json: true
    # Notion has no scopes. The user picks the pages.
    consent:
      if: clientId
      url: https://api.notion.com/v1/oauth/authorize
      params: { owner: user }
      account: { id: [workspace_id, owner.user.id], name: workspace_name }

rules:
  - allow: GET https://api.notion.com/v1/${each}
    each: [pages/**, blocks/**, databases/*, data_sources/*, comments, comments/*, users, users/*]
    credential: default
    exposes: [private, untrusted]
  - allow: POST https://api.notion.com/v1/${each}
    each: [search, databases/*/query, data_sources/*/query]
    credential: default
    effect: read
    exposes: [private, untrusted]
  - allow: POST https://api.notion.com/v1/${each}
    each: [{ if: write, then: pages }, { if: comment, then: comments }]
    credential: default
    exposes: egress
  - allow: PATCH https://api.notion.com/v1/${each}
    if: write
    each: [pages/*, pages/*/markdown, blocks/*, blocks/*/children]
    credential: default
    exposes: egress
  - allow: DELETE https://api.notion.com/v1/blocks/*
    if: write
    credential: default

  - deny: https://api.notion.com/v1/oauth/**
    reason: This could hand out a credential, which the notion preset never allows.

tests:
  - with: { secret: token }
    cases:
      - { allow: 'GET https://api.notion.com/v1/blocks/a1/children', credential: notion }
      - allow: POST https://api.notion.com/v1/search
      - allow: POST https://api.notion.com/v1/data_sources/a1/query
      - deny: POST https://api.notion.com/v1/pages
      - deny: POST https://api.notion.com/v1/comments
      - deny: PATCH,DELETE https://api.notion.com/v1/blocks/a1
      - deny: POST https://api.notion.com/v1/databases/..%2Fpages%3F/query
      - deny: POST https://api.notion.com/v1/oauth/token
  - with: { secret: token, write: true, comment: true }
    cases:
      - allow: POST https://api.notion.com/v1/pages
      - allow: POST https://api.notion.com/v1/comments
      - allow: PATCH https://api.notion.com/v1/blocks/a1/children
      - allow: DELETE https://api.notion.com/v1/blocks/a1
      - deny: PATCH https://api.notion.com/v1/databases/a1
      # An upload may name a URL for Notion to fetch.
      - deny: POST https://api.notion.com/v1/file_uploads
