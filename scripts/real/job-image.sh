#!/bin/sh
# Build the image that real runners' jobs run in: Debian with git, sudo, Docker and Node 24.
set -eu
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
if cmp -s "$0" "$tools/job-image.sh"; then exit 0; fi
conda=$(command -v micromamba || command -v mamba || command -v conda)
mkdir -p "$tools"
scratch=$(mktemp -d "$tools/job-image.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
"$conda" create --yes --quiet --prefix "$scratch/opt/node" --override-channels \
    --channel conda-forge nodejs=24 >/dev/null
# Its apt reaches the packages as this host's does.
apt-config dump | grep -iE '^Acquire::(Check-|https?::Proxy)' >"$scratch/apt.conf" || true
echo 'Acquire::Languages "none";' >>"$scratch/apt.conf"
mmdebstrap --quiet --variant=apt --include=ca-certificates,curl,docker.io,git,libicu72,sudo \
    --aptopt="$scratch/apt.conf" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' bookworm "$scratch/image.tar"
mkdir -p "$scratch/usr/local/bin"
ln -s /opt/node/bin/node "$scratch/usr/local/bin/node"
tar -C "$scratch" -rf "$scratch/image.tar" --exclude='*.a' \
    ./opt/node/bin/node ./opt/node/lib ./usr/local/bin/node
mv "$scratch/image.tar" "$tools/job-image.tar"
cp "$0" "$tools/job-image.sh"
