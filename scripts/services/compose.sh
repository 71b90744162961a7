#!/bin/sh
# Get Docker Compose 2 from conda-forge. Later ones build only with the buildx plugin.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.tools/compose
if [ -x "$target/bin/docker-compose" ]; then exit 0; fi
exec sh "$(dirname "$0")/../from-conda.sh" compose 'docker-compose=2'
