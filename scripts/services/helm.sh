#!/bin/sh
# Get Helm from conda-forge.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.tools/helm
if [ -x "$target/bin/helm" ]; then exit 0; fi
exec sh "$(dirname "$0")/../from-conda.sh" helm 'kubernetes-helm=4'
