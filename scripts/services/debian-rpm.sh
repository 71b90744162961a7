#!/bin/sh
# Build a root file system from Debian's packages that has dnf and zypper, and no apt.
set -eu
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
if cmp -s "$0" "$tools/debian-rpm.sh"; then exit 0; fi
mkdir -p "$tools"
scratch=$(mktemp -d "$tools/debian.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
apt-config dump | grep -iE '^Acquire::(Check-|https?::Proxy)' >"$scratch/apt.conf" || true
mmdebstrap --quiet --variant=essential --include=dnf,zypper,rpm,passwd --aptopt="$scratch/apt.conf" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' bookworm "$scratch/debian.tar"
mv "$scratch/debian.tar" "$tools/debian-rpm.tar"
cp "$0" "$tools/debian-rpm.sh"
