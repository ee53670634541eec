version: 1
preset: stripe
about: Reads a Stripe account's charges, customers, invoices and the like.

parameters:
  secret: { type: secret, about: the secret that holds the API key }
  read:
    type: path
    list: true
    default:
      [
        balance,
        balance_transactions,
        charges,
        coupons,
        credit_notes,
        customers,
        disputes,
        invoiceitems,
        invoices,
        payouts,
        prices,
        products,
        refunds,
        subscriptions,
      ]
    about: resources to read, as their paths below /v1
  write: { type: path, list: true, default: [], about: 'resources to create, change and act on, but not delete' }
  refundsUpTo: { type: number, optional: true, about: "allow refunds of at most this, in the currency's smallest unit" }
  accounts: { type: word, list: true, default: [], about: connected accounts that a request may act for }
  env:
    type: variable
    list: true
    default: [STRIPE_API_KEY, STRIPE_SECRET_KEY]
    about: where the guest finds the placeholder

credentials:
  default:
    secret: ${secret}
    env: ${env}
    inject: [bearer, { basic: { password: '' } }, { query: key }, { form: key }]
    # With a publishable key, this reads or confirms a source or an intent. Sources also come inside charges and customers.
    redact: client_secret

rules:
  - allow: GET,HEAD https://api.stripe.com/v1/${read}/**
    credential: default
    exposes: private
    headers: &own
      stripe-account: &account
        present: { unless: accounts, then: false }
        optional: { if: accounts, then: true }
        oneOf: { if: accounts, then: '${accounts}' }
      stripe-context: *account
    # These reach card numbers, and objects that hold a client secret.
    query: &unexpanded
      expand:
        optional: true
        not:
          glob:
            - '*number*'
            - '*cvc*'
            - '*secret*'
            - { unless: read=payment_intents, then: '*payment_intent*' }
            - { unless: read=setup_intents, then: '*setup_intent*' }
  - allow: POST https://api.stripe.com/v1/${write}/**
    credential: default
    exposes: egress
    headers: *own
    body: *unexpanded
  - allow: POST https://api.stripe.com/v1/refunds
    if: refundsUpTo
    credential: default
    record: [amount, charge, payment_intent]
    headers: *own
    # Without an amount, all of the charge is refunded.
    body: { <<: *unexpanded, amount: { min: 1, max: '${refundsUpTo}' } }

  - deny: https://api.stripe.com/${each}/**
    each:
      - v1/account_links
      - v1/account_sessions
      - v1/accounts/*/login_links
      - v1/apps/secrets
      - v1/billing_portal/sessions
      - v1/customer_sessions
      - v1/ephemeral_keys
      - v1/file_links
      - v1/terminal/connection_tokens
      - v1/webhook_endpoints
      - v2/billing/meter_event_session
      - v2/core/account_links
      - v2/core/event_destinations
    reason: &minting This could hand out a credential, which the stripe preset never allows.
  - deny: https://connect.stripe.com/oauth/**
    reason: *minting

tests:
  - with: { secret: key }
    cases:
      - { allow: 'GET https://api.stripe.com/v1/charges?limit=3', credential: stripe }
      - allow: GET https://api.stripe.com/v1/charges/ch_1?expand[0]=customer
      - deny: GET https://api.stripe.com/v1/charges?expand[]=data.payment_intent
      - deny: GET https://api.stripe.com/v1/payment_intents
      - deny: GET https://api.stripe.com/v1/events
      - { deny: 'GET https://api.stripe.com/v1/charges', headers: { Stripe-Account: acct_1 } }
      - { deny: 'GET https://api.stripe.com/v1/charges', headers: { Stripe-Context: acct_1 } }
      - { deny: 'POST https://api.stripe.com/v1/refunds', body: amount=1 }
      - deny: POST,DELETE https://api.stripe.com/v1/customers/cus_1
      - deny: POST https://api.stripe.com/v1/ephemeral_keys
      - deny: POST https://connect.stripe.com/oauth/token
  - with:
      secret: key
      read: [payment_intents, issuing/cards, apps]
      write: [customers, accounts]
      refundsUpTo: 5000
      accounts: acct_1
    cases:
      - { allow: 'POST https://api.stripe.com/v1/customers/cus_1', body: name=Ada }
      - { allow: 'POST https://api.stripe.com/v1/refunds', body: 'charge=ch_1&amount=5000' }
      - { allow: 'GET https://api.stripe.com/v1/payment_intents', headers: { Stripe-Account: acct_1 } }
      - { deny: 'GET https://api.stripe.com/v1/payment_intents', headers: { Stripe-Account: acct_2 } }
      - { deny: 'POST https://api.stripe.com/v1/refunds', body: 'charge=ch_1&amount=5001' }
      - { deny: 'POST https://api.stripe.com/v1/refunds', body: charge=ch_1 }
      - { deny: 'POST https://api.stripe.com/v1/refunds?amount=9000', body: amount=1 }
      - deny: GET https://api.stripe.com/v1/issuing/cards/ic_1?expand%5B%5D=number
      - deny: GET https://api.stripe.com/v1/charges
      - deny: DELETE https://api.stripe.com/v1/customers/cus_1
      - deny: GET https://api.stripe.com/v1/apps/secrets/find
      - deny: POST https://api.stripe.com/v1/accounts/acct_1/login_links
