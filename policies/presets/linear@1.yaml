version: 1
preset: linear
about: Reads the Linear issues, projects and documents that a key can.

parameters:
  secret: { type: secret, about: the secret that holds the API key }
  write: { type: flag, about: 'create and change issues, which includes moving them to the trash' }
  comment: { type: flag, about: add comments }
  env: { type: variable, list: true, default: LINEAR_API_KEY, about: where the guest finds the placeholder }

credentials:
  default:
    secret: ${secret}
    env: ${env}
    # An API key is the whole header, and an OAuth token is a bearer's.
    inject: [{ header: Authorization }, bearer]
    # The first opens a user's calendar feed to anyone. The SDK asks for both with every user and team.
    redact: [calendarHash, inviteHash]

rules:
  - allow: POST https://api.linear.app/graphql
    graphql:
      - query comment*
      - query cycle*
      - query document*
      - query issue
      - query issues
      - query issueLabel*
      - query issueRelation*
      - query issueSearch
      - query project*
      - query search*
      - query team
      - query teams
      - query user
      - query users
      - query viewer
      - query workflowState*
      - { if: write, then: [mutation issueCreate, mutation issueUpdate] }
      - { if: comment, then: mutation commentCreate }
    # A team leads to its webhooks, and so to their signing secrets.
    body: { query: { not: { glob: '*webhooks*' } } }
    credential: default
    exposes: [private, untrusted, egress]

  - deny: https://api.linear.app/oauth/**
    reason: This could hand out a credential, which the linear preset never allows.

tests:
  - with: { secret: key }
    cases:
      - allow: POST https://api.linear.app/graphql
        body: { query: '{ viewer { name } issues { nodes { title } } }' }
        credential: linear
      - { deny: 'POST https://api.linear.app/graphql', body: &create { query: 'mutation { issueCreate { success } }' } }
      - { deny: 'POST https://api.linear.app/graphql', body: { query: '{ organizationInvites { nodes { id } } }' } }
      - deny: POST https://api.linear.app/graphql
        body: { query: '{ team(id: "a") { webhooks { nodes { secret } } } }' }
      - { deny: 'POST https://api.linear.app/graphql', body: { query: '{ viewer { c: calendarHash } }' } }
      - deny: POST https://api.linear.app/oauth/token
  - with: { secret: key, write: true, comment: true }
    cases:
      - { allow: 'POST https://api.linear.app/graphql', body: *create }
      - { allow: 'POST https://api.linear.app/graphql', body: { query: 'mutation { commentCreate { success } }' } }
      - {
          deny: 'POST https://api.linear.app/graphql',
          body: { query: 'mutation { issueCreate: webhookCreate { id } }' },
        }
      - {
          deny: 'POST https://api.linear.app/graphql',
          body: { query: 'mutation { issueDelete(id: "a") { success } }' },
        }
