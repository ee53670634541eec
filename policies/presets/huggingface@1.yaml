version: 1
preset: huggingface
about: Downloads the named models and datasets from a Hugging Face hub.

parameters:
  url: { type: url, about: "the hub's URL, as in HF_ENDPOINT" }
  models: { type: repo, list: true, default: [], about: 'the models, as acme/small or acme/*' }
  datasets: { type: repo, list: true, default: [], about: 'the datasets, likewise' }
  files: { type: url, list: true, default: [], about: 'other URLs below which the hub keeps large files' }
  secret: { type: secret, optional: true, about: 'the secret that holds a token, for private and gated repositories' }
  env: { type: variable, list: true, default: HF_TOKEN, about: where the guest finds the placeholder }

credentials:
  default: { if: secret, secret: '${secret}', env: '${env}', inject: bearer }

# The hub takes a repository's name in any letter case.
rules:
  # A download that was cut short goes on with a range.
  - allow: GET,HEAD ${url}/${each}/**
    each:
      - ${models}/resolve
      - datasets/${datasets}/resolve
      - api/resolve-cache/models/${models}
      - api/resolve-cache/datasets/${datasets}
    ignoreCase: true
    credential: default
    exposes: untrusted
    permit: ranges
  - allow: GET ${url}/api/models/${models}${each}
    each: &facts ['', /revision/**, /tree/**, /refs, /commits/**]
    ignoreCase: true
    credential: default
    exposes: untrusted
  - {
      allow: 'GET ${url}/api/datasets/${datasets}${each}',
      each: *facts,
      ignoreCase: true,
      credential: default,
      exposes: untrusted,
    }
  - allow: POST ${url}/api/${each}/paths-info/*
    each: ['models/${models}', 'datasets/${datasets}']
    ignoreCase: true
    credential: default
    effect: read
  - allow: GET,HEAD ${files}/**
    exposes: untrusted

  - deny: ${url}/api/*/*/*/xet-*-token/**
    reason: This would hand out a token for Xet storage. Set HF_HUB_DISABLE_XET=1, and files come over plain HTTPS.
  - deny: ${url}/${each}/**
    each: [oauth, settings, api/*/*/*/jwt]
    reason: This could hand out a credential, which the huggingface preset never allows.

tests:
  - with: { url: 'https://hub.example.com', models: acme/small, files: 'https://files.example.com' }
    cases:
      - { allow: 'GET,HEAD https://hub.example.com/acme/small/resolve/main/onnx/model.onnx', credential: null }
      - allow: GET https://hub.example.com/api/models/Acme/Small
      - allow: GET https://hub.example.com/api/models/acme/small/tree/main?recursive=true
      - allow: GET https://files.example.com/repos/0123?signature=1
      - deny: GET https://hub.example.com/outsider/small/resolve/main/model.bin
      - deny: GET https://hub.example.com/datasets/acme/small/resolve/main/rows.csv
      - deny: GET https://hub.example.com/api/models/acme/small/xet-read-token/main
      - deny: POST https://hub.example.com/api/models/acme/small/commit/main
      - deny: POST https://hub.example.com/api/repos/create
  - with: { url: 'https://hub.example.com', datasets: acme/*, secret: token }
    cases:
      - { allow: 'GET https://hub.example.com/datasets/acme/mail/resolve/main/rows.csv', credential: huggingface }
      - allow: POST https://hub.example.com/api/datasets/acme/mail/paths-info/main
      - deny: GET https://hub.example.com/api/datasets/acme/mail/xet-write-token/main
      - deny: GET https://hub.example.com/acme/small/resolve/main/model.bin
