#!/bin/sh
# from-conda.sh NAME PACKAGE...: install conda-forge's packages in .tools/NAME.
set -eu
name=$1
shift
for conda in micromamba mamba conda; do
    command -v "$conda" >/dev/null || continue
    "$conda" create --yes --quiet --prefix "$(cd "$(dirname "$0")/.." && pwd)/.tools/$name" \
        --override-channels --channel conda-forge "$@"
    exit 0
done
echo "$name: not fetched, since none of micromamba, mamba and conda is on the PATH" >&2
exit 1
