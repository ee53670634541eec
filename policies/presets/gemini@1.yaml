version: 1
preset: gemini
about: Calls Google's Gemini models, without letting Google fetch anything for the agent.

parameters:
  secret: { type: secret, about: the secret that holds the API key }
  models: { type: word, list: true, optional: true, about: 'the only models to allow, by their whole names' }
  hostedTools:
    type: word
    list: true
    default: []
    oneOf: [google_search, google_maps, url_context, file_search, code_execution, mcp]
    about: tools that Google runs
  urlInputs: { type: flag, about: allow files and videos by URL }
  env: { type: variable, list: true, default: GEMINI_API_KEY, about: where the guest finds the placeholder }

credentials:
  default:
    secret: ${secret}
    env: ${env}
    inject:
      - { header: x-goog-api-key }
      - { query: key }
      - { query: access_token }
      - { query: oauth_token }
      - { query: bearer_token }
      - { form: access_token }

rules:
  - allow: POST https://generativelanguage.googleapis.com/${each}
    each:
      - v1beta/models/${models}:generateContent
      - v1beta/models/${models}:streamGenerateContent
      - v1beta/models/${models}:countTokens
      - v1beta/models/${models}:embedContent
      - v1beta/models/${models}:batchEmbedContents
      - v1/models/${models}:generateContent
      - v1/models/${models}:streamGenerateContent
      - v1/models/${models}:countTokens
      - v1/models/${models}:embedContent
      - v1/models/${models}:batchEmbedContents
      - { unless: models, then: [v1beta/models/*, v1/models/*] }
    credential: default
    # A tool of an MCP server may change anything.
    effect: { unless: hostedTools=mcp, then: read }
    exposes:
      - { if: hostedTools=google_search | hostedTools=url_context | hostedTools=mcp | urlInputs, then: untrusted }
      - { if: hostedTools=url_context | hostedTools=mcp | urlInputs, then: egress }
    # With these, Google takes the method, a header or a key from the query.
    query: &plain { $httpMethod: &none { present: false }, $httpHeaders: *none, $ct: *none, $key: *none }
    body:
      # These wrap a request, or stand for a stored one.
      batch: *none
      instances: *none
      generateContentRequest: *none
      cachedContent: *none
      # A tool is a key, not a value, so this has to list what it refuses.
      tools.googleSearch: &search { unless: hostedTools=google_search, present: false }
      tools.googleSearchRetrieval: *search
      tools.googleMaps: { unless: hostedTools=google_maps, present: false }
      tools.urlContext: { unless: hostedTools=url_context, present: false }
      tools.fileSearch: { unless: hostedTools=file_search, present: false }
      tools.codeExecution: { unless: hostedTools=code_execution, present: false }
      tools.mcpServers: { unless: hostedTools=mcp, present: false }
      tools.retrieval: *none
      tools.enterpriseWebSearch: *none
      tools.parallelAiSearch: *none
      tools.exaAiSearch: *none
      contents.parts.fileData: &url { unless: urlInputs, present: false }
      contents.parts.functionResponse.parts.fileData: *url
      systemInstruction.parts.fileData: *url
      systemInstruction.parts.functionResponse.parts.fileData: *url
      content.parts.fileData: *url
      content.parts.functionResponse.parts.fileData: *url
      requests.content.parts.fileData: *url
      requests.content.parts.functionResponse.parts.fileData: *url
  - allow: GET https://generativelanguage.googleapis.com/${each}
    each: [v1beta/models, v1beta/models/*, v1/models, v1/models/*]
    credential: default
    query: *plain

  - deny: https://generativelanguage.googleapis.com/*/${each}/**
    each: [auth_tokens, authTokens]
    reason: This would hand out a credential, which the gemini preset never allows.

tests:
  - with: { secret: key }
    cases:
      - allow: POST https://generativelanguage.googleapis.com/v1beta/models/any:streamGenerateContent?alt=sse
        body: { contents: [{ parts: [{ text: hello }] }], tools: [{ functionDeclarations: [{ name: urlContext }] }] }
        credential: gemini
      - allow: GET https://generativelanguage.googleapis.com/v1beta/models
      - deny: POST https://generativelanguage.googleapis.com/v1beta/models/a:generateContent
        body: &searching { tools: [{ googleSearch: {} }] }
      - deny: POST https://generativelanguage.googleapis.com/v1beta/models/a:generateContent
        body: &fetching { tools: { functionDeclarations: [], url_context: {} } }
      - deny: POST https://generativelanguage.googleapis.com/v1beta/models/a:generateContent
        body: &file { contents: [{ parts: [{ file_data: { file_uri: 'https://example.com' } }] }] }
      - deny: POST https://generativelanguage.googleapis.com/v1beta/models/a:countTokens
        body: { generateContentRequest: *file }
      - deny: POST https://generativelanguage.googleapis.com/v1beta/models/a:batchGenerateContent
        body: { batch: { inputConfig: { requests: { requests: [{ request: *fetching }] } } } }
      - deny: GET https://generativelanguage.googleapis.com/v1beta/models/a:generateContent?$httpMethod=POST
      - deny: POST https://generativelanguage.googleapis.com/v1beta/models/a:generateContent?%24key=outsider
      - deny: POST https://generativelanguage.googleapis.com/v1beta/interactions
      - deny: POST https://generativelanguage.googleapis.com/v1beta/openai/chat/completions
      - deny: POST https://generativelanguage.googleapis.com/upload/v1beta/files
      - deny: POST https://generativelanguage.googleapis.com/v1alpha/auth_tokens
  - with: { secret: key, models: a, hostedTools: google_search, urlInputs: true }
    cases:
      - { allow: 'POST https://generativelanguage.googleapis.com/v1beta/models/a:generateContent', body: *searching }
      - { allow: 'POST https://generativelanguage.googleapis.com/v1beta/models/a:generateContent', body: *file }
      - { deny: 'POST https://generativelanguage.googleapis.com/v1beta/models/a:generateContent', body: *fetching }
      - allow: POST https://generativelanguage.googleapis.com/v1/models/a:countTokens
      - deny: POST https://generativelanguage.googleapis.com/v1beta/models/b:generateContent
      - deny: POST https://generativelanguage.googleapis.com/v1beta/models/a:predict
