# An Outkey node. docker-compose.yml has the devices and capabilities that it needs.
FROM node:24-trixie-slim AS build
WORKDIR /source
COPY . .
RUN npm ci --ignore-scripts && npm run build && npm pack --ignore-scripts --pack-destination /tmp

FROM node:24-trixie-slim
# Debian drops a package's old versions, so a pinned one would soon not install.
# hadolint ignore=DL3008
RUN apt-get update \
  && apt-get install --yes --no-install-recommends \
    bubblewrap ca-certificates e2fsprogs erofs-utils golang-go iproute2 mmdebstrap mount \
    nftables tini util-linux xz-utils zstd \
  && rm -rf /var/lib/apt/lists/*
# hadolint ignore=DL3016
RUN --mount=from=build,source=/tmp,target=/packed npm install --global /packed/outkey-*.tgz && npm cache clean --force

ENV OUTKEY_HOME=/var/lib/outkey/home OUTKEY_CACHE=/var/lib/outkey/cache
VOLUME /var/lib/outkey
# Building the guest needs mounts, which an image build has no right to, so the first start does it.
ENTRYPOINT ["tini", "--"]
CMD ["sh", "-ec", "outkey setup; exec outkey serve"]
