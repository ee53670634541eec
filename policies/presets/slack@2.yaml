version: 1
preset: slack
about: Reads the named Slack channels.

parameters:
  secret: { type: secret, about: the secret that holds the bot's token }
  channels: { type: word, list: true, about: 'the ids of the channels, as C0123456789' }
  read: { type: flag, default: true, about: read their messages and members }
  post: { type: flag, about: post and react in them }
  account: { type: flag, default: true, about: 'read whose the token is, as Bolt does when it starts' }
  clientId:
    { type: word, optional: true, needs: refreshToken, about: "an OAuth client, whose secret is then the client's" }
  refreshToken:
    {
      type: secret,
      optional: true,
      needs: clientId,
      about: "the secret that `outkey connect` stores the user's token in",
    }
  env: { type: variable, list: true, default: SLACK_BOT_TOKEN, about: where the guest finds the placeholder }

credentials:
  default:
    secret: ${secret}
    env: ${env}
    inject: [bearer, { form: token }, { query: token }, { json: token }]
    # A message's files come with this link, whose secret opens the file to anyone once it has been shared.
    redact: permalink_public
    # These two endpoints give a token that acts as the user, where oauth.v2.access gives the workspace's bot.
    mint:
      if: clientId
      oauth2:
        tokenUrl: https://slack.com/api/oauth.v2.user.access
        clientId: ${clientId}
        refreshToken: ${refreshToken}
    consent:
      if: clientId
      url: https://slack.com/oauth/v2_user/authorize
      scopes:
        - { if: read, then: ['channels:history', 'channels:read', 'groups:history', 'groups:read'] }
        - { if: post, then: ['chat:write', 'reactions:write'] }
      account: { url: 'https://slack.com/api/auth.test', id: [team_id, user_id], name: user }

rules:
  # Any method takes its arguments from the body or from the query, by GET or POST. Older Python clients call www.
  - allow: POST https://${each}
    if: read
    each: &reading
      - slack.com/api/conversations.history
      - slack.com/api/conversations.replies
      - slack.com/api/conversations.info
      - slack.com/api/conversations.members
      - www.slack.com/api/conversations.history
      - www.slack.com/api/conversations.replies
      - www.slack.com/api/conversations.info
      - www.slack.com/api/conversations.members
    body: &inBody { channel: '${channels}' }
    <<: &reads { credential: default, effect: read, record: channel, exposes: [private, untrusted] }
  - allow: GET,POST https://${each}
    if: read
    each: *reading
    query: *inBody
    body: &orInQuery { channel: { optional: true, oneOf: '${channels}' } }
    <<: *reads
  - allow: POST https://${each}
    if: post
    each: &posting
      - slack.com/api/chat.postMessage
      - slack.com/api/reactions.add
      - www.slack.com/api/chat.postMessage
      - www.slack.com/api/reactions.add
    body: *inBody
    <<: &posts { credential: default, effect: write, record: channel, exposes: egress }
  - allow: GET,POST https://${each}
    if: post
    each: *posting
    query: *inBody
    body: *orInQuery
    <<: *posts
  - allow: GET,POST https://${each}/api/auth.test
    if: account
    each: [slack.com, www.slack.com]
    credential: default
    effect: read

  - deny: https://slack.com/api/${each}
    each: &minting
      - apps.connections.open
      - apps.manifest.create
      - files.sharedPublicURL
      - oauth.access
      - oauth.v2.access
      - oauth.v2.beginShortTokenRotation
      - oauth.v2.completeShortTokenRotation
      - oauth.v2.exchange
      - oauth.v2.user.access
      - openid.connect.token
      - rtm.connect
      - rtm.start
      - tooling.tokens.rotate
    reason: &never This would hand out a credential, which the slack preset never allows.
  # Every workspace's own host serves the API too.
  - { deny: 'https://**.slack.com/api/${each}', each: *minting, reason: *never }

tests:
  - with: { secret: token, channels: [C1, C2] }
    cases:
      - { allow: 'GET,POST https://slack.com/api/conversations.history?channel=C1', credential: slack }
      - { allow: 'POST https://slack.com/api/conversations.replies', body: 'channel=C2&ts=1.2' }
      - allow: POST https://slack.com/api/auth.test
      - deny: GET https://slack.com/api/conversations.history?channel=C3
      - deny: GET https://slack.com/api/conversations.history
      - deny: GET https://slack.com/api/search.messages?query=password&channel=C1
      - { deny: 'POST https://slack.com/api/chat.postMessage', body: { channel: C1 } }
      - deny: GET https://slack.com/api/chat.postMessage?channel=C1&text=hello
      - deny: POST https://slack.com/api/apps.connections.open
      - deny: POST https://slack.com/api/oauth.v2.access
      - allow: GET https://www.slack.com/api/conversations.history?channel=C1
      - deny: GET https://www.slack.com/api/conversations.history?channel=C3
      - deny: POST https://acme.enterprise.slack.com/api/oauth.v2.access
  - with: { secret: token, channels: C1, post: true, read: false }
    cases:
      - { allow: 'POST https://slack.com/api/chat.postMessage', body: { channel: C1, text: hello }, credential: slack }
      - { allow: 'POST https://slack.com/api/chat.postMessage', body: 'channel=C1&text=hello' }
      - allow: POST https://slack.com/api/auth.test
      - { deny: 'POST https://slack.com/api/chat.postMessage', body: { channel: U1 } }
      - { deny: 'POST https://slack.com/api/chat.postMessage', body: 'channel=C1&channel=C2' }
      - { deny: 'POST https://slack.com/api/chat.postMessage', body: '{"channel":"C2","channel":"C1"}' }
      - { deny: 'POST https://slack.com/api/chat.postMessage?channel=C2', body: { channel: C1 } }
      - { deny: 'POST https://slack.com/api/chat.postMessage?channel=C1', body: { channel: C2 } }
      - deny: POST https://slack.com/api/chat.postMessage?channel=C1
        headers: { content-type: multipart/form-data; boundary=a }
        body: --a
      - { deny: 'POST https://slack.com/api/chat.delete', body: { channel: C1 } }
      - deny: POST https://slack.com/api/files.getUploadURLExternal
      - deny: GET https://slack.com/api/conversations.history?channel=C1
      - deny: POST https://hooks.slack.com/services/T1/B1/outsider
