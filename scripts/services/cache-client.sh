#!/bin/sh
# Get @actions/cache from npm: the client in actions/cache and the setup actions.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.tools/cache-client
if [ -d "$target/node_modules/@actions/cache" ]; then exit 0; fi
mkdir -p "$target"
exec npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$target" @actions/cache@6
