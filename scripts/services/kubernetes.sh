#!/bin/sh
# Get etcd and Kubernetes' control plane from conda-forge.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.tools/kubernetes
if [ -x "$target/bin/kube-apiserver" ] && [ -x "$target/bin/etcd" ]; then exit 0; fi
exec sh "$(dirname "$0")/../from-conda.sh" kubernetes 'kubernetes-server=1.34' etcd
