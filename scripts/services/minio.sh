#!/bin/sh
# Get MinIO, an S3 server, from conda-forge.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.tools/minio
if [ -x "$target/bin/minio" ]; then exit 0; fi
exec sh "$(dirname "$0")/../from-conda.sh" minio minio-server
