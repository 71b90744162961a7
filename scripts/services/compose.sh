#!/bin/sh
# Get Docker Compose 2 from conda-forge. Later ones build only with the buildx plugin.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.tools/compose
if [ -x "$target/bin/docker-compose" ]; then exit 0; fi
for conda in micromamba mamba conda; do
    command -v "$conda" >/dev/null || continue
    "$conda" create --yes --quiet --prefix "$target" --override-channels \
        --channel conda-forge 'docker-compose=2'
    exit 0
done
echo "compose: not fetched, since none of micromamba, mamba and conda is on the PATH" >&2
exit 1
