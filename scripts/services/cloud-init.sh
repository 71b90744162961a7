#!/bin/sh
# Unpack Debian's cloud-init, to be run in containers. Installed, it would take over the next boot.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
target=$root/.tools/cloud-init
[ ! -d "$target" ] || exit 0
mkdir -p "$root/.tools"
scratch=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
apt-get download -qq -o APT::Sandbox::User="$(id -un)" cloud-init
dpkg -x cloud-init*.deb package
mv package/usr/lib/python3/dist-packages library
"$root/.venv/bin/pip" install --quiet --disable-pip-version-check --target library \
    configobj jinja2 jsonpatch oauthlib pyserial
"$root/.venv/bin/python" -m compileall -q library/cloudinit >/dev/null
mv library "$target"
