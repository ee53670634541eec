version: 1
preset: anthropic
about: Calls Anthropic's models, without letting Anthropic fetch anything for the agent.

parameters:
  secret: { type: secret, about: the secret that holds the API key }
  models: { type: glob, list: true, optional: true, about: the only models to allow }
  hostedTools:
    type: word
    list: true
    default: []
    oneOf: [web_search, web_fetch, code_execution, mcp]
    about: tools that Anthropic runs
  urlInputs: { type: flag, about: allow images and documents by URL }
  env: { type: variable, list: true, default: ANTHROPIC_API_KEY, about: where the guest finds the placeholder }

credentials:
  default: { secret: '${secret}', env: '${env}', inject: [{ header: x-api-key }, bearer] }

rules:
  - allow: POST https://api.anthropic.com/v1/${each}
    each: [messages, messages/count_tokens]
    credential: default
    # A tool of an MCP server may change anything.
    effect: { unless: hostedTools=mcp, then: read }
    exposes:
      - { if: hostedTools=web_search | hostedTools=web_fetch | hostedTools=mcp | urlInputs, then: untrusted }
      - { if: hostedTools=web_fetch | hostedTools=mcp | urlInputs, then: egress }
    body:
      model: { if: models, glob: '${models}' }
      fallbacks: { if: models, present: false }
      # The caller runs a tool without a type, and those that are written out here. A message may add tools too.
      tools.type: &tool
        optional: true
        glob: [custom, bash_*, text_editor_*, computer_*, memory_*, tool_search_tool_*, '${hostedTools}_*']
      messages.content.tool.definition.type: *tool
      messages.content.tool_changes.tool.definition.type: *tool
      mcp_servers: { unless: hostedTools=mcp, present: false }
      # A source may be in a message or a tool's result, and in a document in either.
      messages.content.source.url: &url { unless: urlInputs, present: false }
      messages.content.source.content.source.url: *url
      messages.content.content.source.url: *url
      messages.content.content.source.content.source.url: *url
      messages.content.content.content.source.url: *url
      messages.content.content.content.source.content.source.url: *url
  - allow: GET https://api.anthropic.com/v1/${each}
    each: [models, models/*]
    credential: default

  - deny: https://${each}/**
    each:
      - api.anthropic.com/v1/organizations
      - api.anthropic.com/v1/oauth
      - api.anthropic.com/v1/tunnels
      - api.anthropic.com/api/oauth
      - platform.claude.com/v1/oauth
    reason: This could hand out a credential, which the anthropic preset never allows.

tests:
  - with: { secret: key }
    cases:
      - allow: POST https://api.anthropic.com/v1/messages?beta=true
        body: { model: any, messages: [{ role: user, content: 'See https://example.com' }] }
        credential: anthropic
      - allow: POST https://api.anthropic.com/v1/messages
        body:
          tools: [{ name: web_search, input_schema: { type: object } }, { type: bash_20250124, name: bash }]
          messages: [{ content: [{ type: image, source: { type: base64, data: AAAA } }] }]
      - allow: GET https://api.anthropic.com/v1/models
      - deny: POST https://api.anthropic.com/v1/messages
        body: &fetch { model: claude-a, tools: [{ name: mine }, { type: web_fetch_20250910 }] }
      - deny: POST https://api.anthropic.com/v1/messages
        body: &search { model: claude-a, tools: [{ type: web_search_20250305 }] }
      - { deny: 'POST https://api.anthropic.com/v1/messages', body: { tools: [{ type: not_invented_yet }] } }
      - deny: POST https://api.anthropic.com/v1/messages
        body: &mcp { model: claude-a, mcp_servers: [{ type: url, url: 'https://example.com' }] }
      - deny: POST https://api.anthropic.com/v1/messages/count_tokens
        body: &image
          model: claude-a
          messages: [{ content: [&block { type: image, source: { type: url, url: 'https://example.com' } }] }]
      - deny: POST https://api.anthropic.com/v1/messages
        body: { messages: [{ content: [{ type: tool_result, content: [*block] }] }] }
      - deny: POST https://api.anthropic.com/v1/messages
        body: { messages: [{ content: [{ type: document, source: { type: content, content: [*block] } }] }] }
      - deny: POST https://api.anthropic.com/v1/messages
        body: { messages: [{ content: [{ type: tool_addition, tool: { definition: { type: web_fetch_20250910 } } }] }] }
      # A batch wraps whole requests.
      - deny: POST https://api.anthropic.com/v1/messages/batches
      - deny: GET,POST https://api.anthropic.com/v1/files
      - deny: GET https://api.anthropic.com/v1/organizations/api_keys
      - deny: POST https://api.anthropic.com/api/oauth/claude_cli/create_api_key
  - with: { secret: key, models: claude-*, hostedTools: [web_search, mcp], urlInputs: true }
    cases:
      - { allow: 'POST https://api.anthropic.com/v1/messages', body: *search }
      - { allow: 'POST https://api.anthropic.com/v1/messages', body: *mcp }
      - { allow: 'POST https://api.anthropic.com/v1/messages', body: *image }
      - { deny: 'POST https://api.anthropic.com/v1/messages', body: *fetch }
      - { deny: 'POST https://api.anthropic.com/v1/messages', body: { model: other } }
      - { deny: 'POST https://api.anthropic.com/v1/messages', body: { model: claude-a, Model: other } }
      - deny: POST https://api.anthropic.com/v1/messages
        body: { model: claude-a, fallbacks: [{ model: other }] }
