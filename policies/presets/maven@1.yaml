version: 1
preset: maven
about: Downloads artifacts from Maven repositories, with Maven or Gradle.

parameters:
  url: { type: url, list: true, about: "the repositories' URLs" }
  files: { type: url, list: true, default: [], about: 'other URLs to which they redirect' }
  secret: { type: secret, optional: true, needs: user, about: the secret that holds their password }
  user: { type: word, optional: true, needs: secret, about: the user that goes with it }

credentials:
  default: { if: secret, secret: '${secret}', inject: { basic: { user: '${user}' } } }

rules:
  - allow: GET,HEAD ${url}/**
    credential: default
    exposes: untrusted
  - allow: GET,HEAD ${files}/**
    exposes: untrusted

tests:
  - with: { url: 'https://maven.example.com/maven2', files: 'https://files.example.com' }
    cases:
      - { allow: 'GET,HEAD https://maven.example.com/maven2/org/acme/lib/1.0/lib-1.0.jar', credential: null }
      - allow: GET https://files.example.com/org/acme/lib/1.0/lib-1.0.jar
      - deny: PUT,DELETE https://maven.example.com/maven2/org/acme/lib/1.0/lib-1.0.jar
      - deny: GET https://maven.example.com/maven2/../service/rest/v1/security/users
  - with: { url: 'https://mirror.example.com/repository/all', secret: password, user: bot }
    cases:
      - { allow: 'GET https://mirror.example.com/repository/all/org/acme/lib/maven-metadata.xml', credential: maven }
      - deny: GET https://mirror.example.com/api/security/apiKey
