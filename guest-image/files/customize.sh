#!/bin/sh
# Finishes the root file system that mmdebstrap made in $1. $2 holds npm.
set -eu
root=$1

chroot "$root" useradd --create-home --uid 1000 --shell /bin/bash --groups sudo user
cat >"$root/etc/sudoers.d/user" <<'END'
user ALL=(ALL:ALL) NOPASSWD: ALL
Defaults !fqdn, !use_pty
Defaults env_keep += "NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE SSL_CERT_FILE PIP_CERT AWS_CA_BUNDLE HTTPLIB2_CA_CERTS"
Defaults env_keep += "CURL_CA_BUNDLE GIT_SSL_CAINFO CARGO_HTTP_CAINFO DENO_CERT GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"
END
chmod 440 "$root/etc/sudoers.d/user"

mkdir -p "$root/usr/local/lib/node_modules"
cp -R "$2" "$root/usr/local/lib/node_modules/npm"
ln -s ../lib/node_modules/npm/bin/npm-cli.js "$root/usr/local/bin/npm"
ln -s ../lib/node_modules/npm/bin/npx-cli.js "$root/usr/local/bin/npx"
# Its weekly check for a newer npm would only be refused, or clutter the audit log.
printf 'prefix=/usr/local\nupdate-notifier=false\n' >"$root/usr/local/lib/node_modules/npm/npmrc"
# A sandbox is disposable, so pip need not insist on a virtual environment.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >"$root/etc/pip.conf"

# The manuals are left out, but packages such as Java's fail to install without their folders.
for section in 1 2 3 4 5 6 7 8; do mkdir -p "$root/usr/share/man/man$section"; done

echo sandbox >"$root/etc/hostname"
printf '127.0.0.1 localhost sandbox\n::1 localhost\n' >"$root/etc/hosts"
# These came from the build host.
rm -f "$root/etc/resolv.conf"
