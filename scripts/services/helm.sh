#!/bin/sh
# Get Helm from conda-forge.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.tools/helm
if [ -x "$target/bin/helm" ]; then exit 0; fi
for conda in micromamba mamba conda; do
    command -v "$conda" >/dev/null || continue
    "$conda" create --yes --quiet --prefix "$target" --override-channels \
        --channel conda-forge 'kubernetes-helm=4'
    exit 0
done
echo "helm: not fetched, since none of micromamba, mamba and conda is on the PATH" >&2
exit 1
