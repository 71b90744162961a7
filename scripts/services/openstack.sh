#!/bin/sh
# Unpack Debian 12's OpenStack into .tools. Installing it would take root and several minutes,
# most of them spent compiling modules that the tests never import.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.tools/openstack
if [ -d "$target" ]; then exit 0; fi
if ! grep -qs '^VERSION_CODENAME=bookworm$' /etc/os-release; then
    echo "openstack: not fetched, since its packages are those of Debian 12" >&2
    exit 1
fi
mkdir -p "$(dirname "$target")"
work=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/debs/partial" "$work/root"
# With an empty status file apt takes nothing for installed, so every Python library is fetched.
: >"$work/status"
wanted=$(apt-get install --simulate --no-install-recommends -o Dir::State::status="$work/status" \
    python3-cinder python3-glance python3-keystone python3-neutron python3-nova python3-placement |
    awk '$1 == "Inst" && $2 ~ /^python3-/ { print $2 }')
cd "$work/debs"
echo "$wanted" | xargs apt-get download -qq -o APT::Sandbox::User="$(id -un)"
printf '%s\n' ./*.deb | xargs -P "$(nproc)" -I DEB dpkg-deb --extract DEB "$work/root"
mv "$work/root/usr/lib/python3/dist-packages" "$target"
