# Reads charges and issues refunds through Stripe. First: echo "$KEY" | outkey secret set stripe-key --host api.stripe.com
version: 1
name: billing-agent

use:
  - preset: stripe
    secret: stripe-key
    read: [charges]

rules:
  - allow: POST https://api.stripe.com/v1/refunds
    credential: stripe
  - deny: https://api.stripe.com/v1/charges/*/dispute/**
    id: no-disputes
    reason: Disputes are handled by people.

tests:
  - allow: GET https://api.stripe.com/v1/charges?limit=3
    credential: stripe
  - allow: POST https://api.stripe.com/v1/refunds
  - deny: GET https://api.stripe.com/v1/charges/ch_1/dispute
  - deny: GET https://api.stripe.com/v1/charges/ch_1/%44ispute/
  - deny: GET https://api.stripe.com/v1/charges/../customers
  - deny: DELETE https://api.stripe.com/v1/customers/cus_1
