#!/bin/sh
# Get etcd and Kubernetes' control plane from conda-forge.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.tools/kubernetes
if [ -x "$target/bin/kube-apiserver" ] && [ -x "$target/bin/etcd" ]; then exit 0; fi
for conda in micromamba mamba conda; do
    command -v "$conda" >/dev/null || continue
    "$conda" create --yes --quiet --prefix "$target" --override-channels \
        --channel conda-forge 'kubernetes-server=1.34' etcd
    exit 0
done
echo "kubernetes: not fetched, since none of micromamba, mamba and conda is on the PATH" >&2
exit 1
