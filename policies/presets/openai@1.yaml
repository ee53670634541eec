version: 1
preset: openai
about: Calls OpenAI's models, without letting OpenAI fetch anything for the agent.

parameters:
  secret: { type: secret, about: the secret that holds the API key }
  models: { type: glob, list: true, optional: true, about: the only models to allow }
  hostedTools:
    type: word
    list: true
    default: []
    oneOf: [web_search, file_search, code_interpreter, image_generation, mcp]
    about: tools that OpenAI runs
  urlInputs: { type: flag, about: allow images and files by URL }
  env: { type: variable, list: true, default: OPENAI_API_KEY, about: where the guest finds the placeholder }

credentials:
  default: { secret: '${secret}', env: '${env}', inject: [bearer, { subprotocol: openai-insecure-api-key. }] }

rules:
  - allow: POST https://api.openai.com/v1/chat/completions
    credential: default
    effect: read
    exposes:
      - { if: hostedTools=web_search | urlInputs, then: untrusted }
      - { if: urlInputs, then: egress }
    body:
      model: &model
        glob: ['${models}', { unless: models, then: '*' }]
        optional: { unless: models, then: true }
        # These search on every call, with no tool named.
        not: { unless: hostedTools=web_search, glob: '*search*' }
      tools.type: { optional: true, oneOf: [function, custom] }
      web_search_options: { unless: hostedTools=web_search, present: false }
      messages.content.image_url.url: &inline { unless: urlInputs, optional: true, glob: 'data:*' }
  - allow: POST https://api.openai.com/v1/${each}
    each: [responses, responses/input_tokens, responses/compact]
    credential: default
    # A tool of an MCP server may change anything.
    effect: { unless: hostedTools=mcp, then: read }
    exposes:
      - { if: hostedTools=web_search | hostedTools=mcp | urlInputs, then: untrusted }
      - { if: hostedTools=web_search | hostedTools=mcp | urlInputs, then: egress }
    body:
      model: *model
      # A stored prompt brings tools that no rule can see.
      prompt: { present: false }
      # The caller runs those that are written out here. Tools may also be added among the inputs.
      tools.type: &tool
        optional: true
        oneOf:
          [function, custom, namespace, tool_search, apply_patch, shell, local_shell, computer, computer_use_preview]
        glob: { if: hostedTools, then: ['${hostedTools}*'] }
      tools.tools.type: *tool
      input.tools.type: *tool
      input.tools.add.definition.type: *tool
      input.tools.replace.definition.type: *tool
      # Any other shell is in a container of OpenAI's, which may have a network.
      tools.environment.type: &local { optional: true, equals: local }
      input.tools.environment.type: *local
      input.tools.add.definition.environment.type: *local
      input.tools.replace.definition.environment.type: *local
      input.content.image_url: *inline
      input.content.file_url: *inline
      input.content.audio_url: *inline
      input.output.image_url: *inline
      input.output.file_url: *inline
      input.output.audio_url: *inline
      input.output.audio.audio_url: *inline
      input.output.frames.image_url: *inline
  - allow: POST https://api.openai.com/v1/embeddings
    credential: default
    effect: read
    body: { if: models, model: { glob: '${models}' } }
  - allow: GET https://api.openai.com/v1/${each}
    each: [models, models/*]
    credential: default

  - deny: https://api.openai.com/v1/${each}/**
    each:
      - organization
      - chatkit/sessions
      - realtime/client_secrets
      - realtime/sessions
      - realtime/transcription_sessions
      - realtime/translations/client_secrets
      - webhook_endpoints
    reason: This could hand out a credential, which the openai preset never allows.

tests:
  - with: { secret: key }
    cases:
      - allow: POST https://api.openai.com/v1/chat/completions
        body:
          model: any
          tools: [{ type: function, function: { name: web_search } }]
          messages:
            [{ content: hello }, { content: [{ type: image_url, image_url: { url: 'data:image/png;base64,AA' } }] }]
        credential: openai
      - { allow: 'POST https://api.openai.com/v1/responses', body: { model: any, input: hello } }
      - allow: POST https://api.openai.com/v1/responses
        body: { tools: [{ type: shell, environment: { type: local } }] }
      - { allow: 'POST https://api.openai.com/v1/embeddings', body: { model: any, input: hello } }
      - allow: GET https://api.openai.com/v1/models
      - { deny: 'POST https://api.openai.com/v1/chat/completions', body: &searcher { model: gpt-a-search-preview } }
      - { deny: 'POST https://api.openai.com/v1/chat/completions', body: { web_search_options: {} } }
      - deny: POST https://api.openai.com/v1/chat/completions
        body: { messages: [{ content: [{ type: image_url, image_url: { url: 'https://example.com' } }] }] }
      - deny: POST https://api.openai.com/v1/responses
        body: &search { model: gpt-a, tools: [{ type: function }, { type: web_search_preview }] }
      - deny: POST https://api.openai.com/v1/responses
        body: &mcp { model: gpt-a, tools: [{ type: mcp, server_url: 'https://example.com' }] }
      - deny: POST https://api.openai.com/v1/responses
        body: { input: [{ type: additional_tools, tools: [{ type: mcp }] }] }
      - deny: POST https://api.openai.com/v1/responses
        body: { input: [{ type: configuration_update, tools: { add: [{ definition: { type: web_search } }] } }] }
      - deny: POST https://api.openai.com/v1/responses
        body: { tools: [{ type: shell, environment: { type: container_auto } }] }
      - deny: POST https://api.openai.com/v1/responses/input_tokens
        body: &file { model: gpt-a, input: [{ content: [{ type: input_file, file_url: 'https://example.com' }] }] }
      - { deny: 'POST https://api.openai.com/v1/responses', body: { prompt: { id: pmpt_1 } } }
      # What a WebSocket or a batch carries is not judged.
      - deny: GET https://api.openai.com/v1/responses
      - deny: GET https://api.openai.com/v1/realtime
      - deny: POST https://api.openai.com/v1/batches
      - deny: GET,POST https://api.openai.com/v1/files
      - deny: POST https://api.openai.com/v1/realtime/client_secrets
      - deny: POST https://api.openai.com/v1/organization/projects/p1/service_accounts
  - with: { secret: key, models: gpt-*, hostedTools: web_search, urlInputs: true }
    cases:
      - { allow: 'POST https://api.openai.com/v1/responses', body: *search }
      - { allow: 'POST https://api.openai.com/v1/responses', body: *file }
      - { allow: 'POST https://api.openai.com/v1/chat/completions', body: *searcher }
      - { deny: 'POST https://api.openai.com/v1/responses', body: *mcp }
      - { deny: 'POST https://api.openai.com/v1/responses', body: { input: hello } }
      - { deny: 'POST https://api.openai.com/v1/chat/completions', body: { model: other } }
      - { deny: 'POST https://api.openai.com/v1/embeddings', body: { model: other } }
