#!/bin/sh
# Bundle the tests' own actions with GitHub's clients for caches and artifacts, from npm.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
sources=$root/tests/real/actions
stamp=$(cat "$0" "$sources"/*.js | sha256sum)
[ "$stamp" != "$(cat "$root/.tools/actions/stamp" 2>/dev/null)" ] || exit 0
mkdir -p "$root/.tools/actions"
cd "$root/.tools/actions"
npm install --silent --no-audit --no-fund --prefix . \
    @actions/artifact@2 @actions/cache@4 @actions/core@1 esbuild
NODE_PATH=$PWD/node_modules node_modules/.bin/esbuild "$sources"/*.js \
    --bundle --minify --keep-names --platform=node --log-level=error --outdir=.
echo "$stamp" >stamp
