version: 1
preset: gmail
about: Reads one Gmail mailbox. It can be allowed to draft, and never to send.

parameters:
  secret: { type: secret, about: "the secret that holds an access token, a client's secret or a service account's key" }
  draft: { type: flag, about: create and replace drafts }
  clientId: { type: word, optional: true, needs: refreshToken, about: an OAuth client }
  refreshToken: { type: secret, optional: true, needs: clientId, about: the secret that holds its refresh token }
  subject: { type: word, optional: true, about: the address that a service account acts as }
  env: { type: variable, list: true, default: GMAIL_ACCESS_TOKEN, about: where the guest finds the placeholder }

credentials:
  default:
    secret: ${secret}
    env: ${env}
    inject:
      - bearer
      - { query: access_token }
      - { query: oauth_token }
      - { query: bearer_token }
      - { query: key }
      - { form: access_token }
      - { header: x-goog-api-key }
    mint:
      if: clientId | subject
      oauth2:
        if: clientId
        tokenUrl: https://oauth2.googleapis.com/token
        clientId: ${clientId}
        clientAuth: body
        refreshToken: ${refreshToken}
      google:
        if: subject
        subject: ${subject}
        scopes:
          - https://www.googleapis.com/auth/gmail.readonly
          - { if: draft, then: 'https://www.googleapis.com/auth/gmail.compose' }
    consent:
      if: clientId
      url: https://accounts.google.com/o/oauth2/v2/auth
      issuer: https://accounts.google.com
      scopes:
        - https://www.googleapis.com/auth/gmail.readonly
        - { if: draft, then: 'https://www.googleapis.com/auth/gmail.compose' }
      # Google gives a refresh token only for offline access, and only when it has asked the user.
      params: { access_type: offline, prompt: consent }
      account: { url: 'https://gmail.googleapis.com/gmail/v1/users/me/profile', id: emailAddress }

rules:
  - allow: GET https://gmail.googleapis.com/gmail/v1/users/me/${each}
    each:
      [
        profile,
        history,
        labels,
        labels/*,
        messages,
        messages/*,
        messages/*/attachments/*,
        threads,
        threads/*,
        drafts,
        drafts/*,
      ]
    credential: default
    exposes: [private, untrusted]
    # With these, Google takes the method, a header or a key from the query.
    query: &plain { $httpMethod: &none { present: false }, $httpHeaders: *none, $ct: *none, $key: *none }
  - allow: POST https://gmail.googleapis.com/${each}/v1/users/me/drafts
    if: draft
    each: &roots [gmail, upload/gmail]
    credential: default
    query: *plain
  - allow: PUT https://gmail.googleapis.com/${each}/v1/users/me/drafts/*
    if: draft
    each: *roots
    credential: default
    query: *plain

  - deny: https://gmail.googleapis.com/${each}/v1/users/*/*/send
    each: [gmail, upload/gmail, resumable/upload/gmail]
    reason: The gmail preset never sends. Leave a draft for a person to send.
  - deny: https://${each}.googleapis.com/**
    each: [sts, iamcredentials]
    reason: This would hand out a credential, which the gmail preset never allows.

tests:
  - with: { secret: token }
    cases:
      - { allow: 'GET https://gmail.googleapis.com/gmail/v1/users/me/messages?q=is:unread', credential: gmail }
      - allow: GET https://gmail.googleapis.com/gmail/v1/users/me/messages/a1/attachments/b2
      - deny: GET https://gmail.googleapis.com/gmail/v1/users/other@example.com/messages
      - deny: GET https://gmail.googleapis.com/gmail/v1/users/me/messages/a1?%24httpMethod=DELETE
      - deny: POST https://gmail.googleapis.com/gmail/v1/users/me/drafts
      - deny: POST https://oauth2.googleapis.com/token
      - deny: POST https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/a:generateAccessToken
  - with: { secret: client-secret, clientId: a.example.com, refreshToken: refresh, draft: true }
    cases:
      - { allow: 'POST https://gmail.googleapis.com/gmail/v1/users/me/drafts', credential: gmail }
      - allow: POST https://gmail.googleapis.com/upload/gmail/v1/users/me/drafts?uploadType=multipart
      - allow: PUT https://gmail.googleapis.com/gmail/v1/users/me/drafts/r1
      - { allow: 'POST https://oauth2.googleapis.com/token', credential: null }
      - deny: GET,POST,PUT https://gmail.googleapis.com/gmail/v1/users/me/drafts/send
      - deny: PUT https://gmail.googleapis.com/gmail/v1/users/me/drafts/%73end
      - deny: POST,PUT https://gmail.googleapis.com/upload/gmail/v1/users/me/drafts/send
      - deny: POST https://gmail.googleapis.com/resumable/upload/gmail/v1/users/me/drafts/send
      - deny: POST https://gmail.googleapis.com/gmail/v1/users/me/messages/send
      - deny: POST https://www.googleapis.com/gmail/v1/users/me/messages/send
      # A batch wraps whole requests, and settings can forward mail.
      - deny: POST https://gmail.googleapis.com/batch/gmail/v1
      - deny: POST https://gmail.googleapis.com/gmail/v1/users/me/settings/filters
      - deny: PUT https://gmail.googleapis.com/gmail/v1/users/me/settings/autoForwarding
      - deny: PUT https://gmail.googleapis.com/gmail/v1/users/me/settings/vacation
      - deny: POST https://gmail.googleapis.com/gmail/v1/users/me/watch
      - deny: DELETE https://gmail.googleapis.com/gmail/v1/users/me/messages/a1
  - with: { secret: service-account, subject: agent@example.com }
    cases:
      - { allow: 'GET https://gmail.googleapis.com/gmail/v1/users/me/profile', credential: gmail }
      - { allow: 'POST https://oauth2.googleapis.com/token', credential: null }
