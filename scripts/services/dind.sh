#!/bin/sh
# Unpack Debian 13's Docker engine, client and buildx, for the tests' stand-in for docker:dind.
set -eu
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
if cmp -s "$0" "$tools/dind.sh"; then exit 0; fi
mkdir -p "$tools"
scratch=$(mktemp -d "$tools/dind.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
# Its apt reaches the packages as this host's does.
apt-config dump | grep -iE '^Acquire::(Check-|https?::Proxy)' >"$scratch/apt.conf" || true
echo 'Acquire::Languages "none";' >>"$scratch/apt.conf"
mmdebstrap --quiet --variant=extract --include=docker.io,docker-cli,docker-buildx \
    --aptopt="$scratch/apt.conf" trixie "$scratch/dind.tar"
mv "$scratch/dind.tar" "$tools/dind.tar"
cp "$0" "$tools/dind.sh"
