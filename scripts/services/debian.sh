#!/bin/sh
# Build a root file system from Debian's packages: what a stock cloud image has, less the kernel.
set -eu
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
if cmp -s "$0" "$tools/debian.sh"; then exit 0; fi
mkdir -p "$tools"
scratch=$(mktemp -d "$tools/debian.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
# Its apt reaches the packages as this host's does.
apt-config dump | grep -iE '^Acquire::(Check-|https?::Proxy)' >"$scratch/apt.conf" || true
echo 'Acquire::Languages "none";' >>"$scratch/apt.conf"
mmdebstrap --quiet --variant=apt --include=ca-certificates,curl,python3-venv,python3-yaml,systemd \
    --aptopt="$scratch/apt.conf" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' bookworm "$scratch/debian.tar"
mv "$scratch/debian.tar" "$tools/debian.tar"
cp "$0" "$tools/debian.sh"
