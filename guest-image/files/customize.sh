#!/bin/sh
# Finishes the root file system that mmdebstrap made in $1.
set -eu
root=$1

chroot "$root" useradd --create-home --uid 1000 --shell /bin/bash --groups sudo user
cat >"$root/etc/sudoers.d/user" <<'END'
user ALL=(ALL:ALL) NOPASSWD: ALL
Defaults !fqdn, !use_pty
Defaults env_keep += "NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE SSL_CERT_FILE PIP_CERT"
END
chmod 440 "$root/etc/sudoers.d/user"

echo sandbox >"$root/etc/hostname"
printf '127.0.0.1 localhost sandbox\n::1 localhost\n' >"$root/etc/hosts"
# These came from the build host.
rm -f "$root/etc/resolv.conf"
