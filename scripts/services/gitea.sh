#!/bin/sh
# Get Gitea 1.25 from conda-forge, unless a gitea is on the PATH.
set -eu
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
if [ -x "$tools/bin/gitea" ] || command -v gitea >/dev/null; then exit 0; fi
for conda in micromamba mamba conda; do
    command -v "$conda" >/dev/null || continue
    "$conda" create --yes --quiet --prefix "$tools/gitea" --override-channels \
        --channel conda-forge 'gitea=1.25'
    mkdir -p "$tools/bin"
    ln -sf "$tools/gitea/bin/gitea" "$tools/bin/gitea"
    exit 0
done
echo "gitea: not fetched, since none of micromamba, mamba and conda is on the PATH" >&2
exit 1
