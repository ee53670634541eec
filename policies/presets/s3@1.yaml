version: 1
preset: s3
about: Reads and lists one S3 bucket, or some folders of it.

parameters:
  secret: { type: secret, about: 'the secret that holds ACCESS_KEY_ID:SECRET_ACCESS_KEY' }
  bucket: { type: word, about: the bucket's name }
  prefix: { type: path, list: true, optional: true, about: 'the only folders to allow, as reports/2026' }
  region: { type: word, default: us-east-1, about: the bucket's region }
  write: { type: flag, about: upload and overwrite objects }
  delete: { type: flag, about: delete objects }
  role: { type: text, optional: true, about: the ARN of a role to assume with those keys }
  endpoint: { type: url, optional: true, about: another store that speaks S3 in path style }

credentials:
  default:
    secret: ${secret}
    inject: { sigv4: { region: '${region}', service: s3 } }
    mint: { if: role, awsRole: { arn: '${role}' } }

rules:
  # Anyone can own a bucket, so every form of address names this one.
  - allow: ${each}/**
    unless: prefix
    each: &buckets
      - ${endpoint}/${bucket}
      - unless: endpoint
        then:
          - https://${bucket}.s3.${region}.amazonaws.com
          - https://${bucket}.s3.amazonaws.com
          - https://s3.${region}.amazonaws.com/${bucket}
          - https://s3.amazonaws.com/${bucket}
    aws: &objects
      - s3:GetObject
      - { if: write, then: [s3:PutObject, s3:AbortMultipartUpload, s3:ListMultipartUploadParts] }
      - { if: delete, then: s3:DeleteObject }
    credential: default
    exposes: [private, egress]
  - allow: ${each}/${prefix}/**
    each: *buckets
    aws: *objects
    credential: default
    exposes: [private, egress]
  - allow: GET,HEAD ${each}/**
    each: *buckets
    aws: s3:ListBucket
    query: { if: prefix, prefix: { glob: ['${prefix}/*'] } }
    credential: default
    exposes: private
  - allow: GET ${each}/**
    each: *buckets
    aws: s3:GetBucketLocation
    credential: default

  - deny: GET ${each}/**
    each: *buckets
    query: { session: { present: true } }
    reason: &minting This would hand out a credential, which the s3 preset never allows.
  - deny: https://${each}.amazonaws.com/**
    each: [sts, sts.*]
    aws: [Assume*, Get*Token]
    reason: *minting

tests:
  - with: { secret: keys, bucket: data, prefix: reports/2026/, region: eu-west-1 }
    cases:
      - { allow: 'GET,HEAD https://data.s3.eu-west-1.amazonaws.com/reports/2026/a%20b.csv', credential: s3 }
      - allow: GET https://s3.eu-west-1.amazonaws.com/data/reports/2026/a.csv?x-id=GetObject
      - allow: GET https://data.s3.amazonaws.com/?list-type=2&prefix=reports%2F2026%2F&delimiter=%2F
      - allow: GET https://s3.eu-west-1.amazonaws.com/data?location
      - deny: GET https://data.s3.amazonaws.com/?list-type=2
      - deny: GET https://data.s3.amazonaws.com/?list-type=2&prefix=reports/2026
      - deny: GET https://data.s3.amazonaws.com/?versions&prefix=reports/2026/
      - deny: GET https://data.s3.amazonaws.com/payroll.csv?prefix=reports/2026/
      - deny: GET https://data.s3.amazonaws.com/payroll.csv?location
      - deny: GET https://data.s3.amazonaws.com/reports/2026-private/a.csv
      - deny: GET https://data.s3.amazonaws.com/reports/2026/../../payroll.csv
      - deny: GET https://outsider.s3.amazonaws.com/reports/2026/a.csv
      - deny: GET https://s3.amazonaws.com/outsider/reports/2026/a.csv
      - deny: PUT,POST,DELETE https://data.s3.amazonaws.com/reports/2026/a.csv
      - deny: GET https://data.s3.amazonaws.com/?session
      - { deny: 'POST https://sts.amazonaws.com/', body: Action=GetSessionToken }
  - with: { secret: keys, bucket: data, prefix: out, write: true, role: 'arn:aws:iam::123456789012:role/agent' }
    cases:
      - allow: PUT https://data.s3.us-east-1.amazonaws.com/out/a.csv
      - allow: POST https://data.s3.amazonaws.com/out/a.csv?uploads
      - allow: GET,PUT,POST,DELETE https://data.s3.amazonaws.com/out/a.csv?uploadId=1
      - deny: DELETE https://data.s3.amazonaws.com/out/a.csv
      - deny: PUT https://data.s3.amazonaws.com/out/a.csv?acl
      - { deny: 'PUT https://data.s3.amazonaws.com/out/a.csv', headers: { x-amz-acl: public-read } }
      - { deny: 'PUT https://data.s3.amazonaws.com/out/a.csv', headers: { x-amz-copy-source: /data/payroll.csv } }
      # These two name their keys in the body.
      - deny: POST https://data.s3.amazonaws.com/
      - deny: POST https://data.s3.amazonaws.com/?delete
  - with: { secret: keys, bucket: data, write: true, delete: true, endpoint: 'https://store.example.com:9000' }
    cases:
      - allow: GET https://store.example.com:9000/data?list-type=2
      - allow: PUT,DELETE https://store.example.com:9000/data/a.csv
      - deny: PUT,DELETE https://store.example.com:9000/data
      - deny: PUT https://store.example.com:9000/data?policy
      - deny: GET https://data.s3.amazonaws.com/a.csv
