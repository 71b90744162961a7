#!/bin/sh
# Get GitHub's official schemas and example payloads (MIT) from npm, cut down to what tests use.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
target=$here/../../.tools/github-schemas.json
stamp=$(cat "$0" "$here/cut_github_schemas.py" | cksum)
if [ -s "$target" ] && [ "$stamp" = "$(cat "$target.stamp" 2>/dev/null)" ]; then exit 0; fi
if ! command -v npm >/dev/null; then
    echo "github-schemas: not fetched, since npm is not on the PATH" >&2
    exit 1
fi
packages=$(mktemp -d)
trap 'rm -rf "$packages"' EXIT
(cd "$packages" && npm pack --silent @octokit/openapi@24.0.0 @octokit/openapi-webhooks@12.1.0 \
    @octokit/webhooks-examples@7.6.1 >/dev/null)
mkdir -p "$(dirname "$target")"
python3 "$here/cut_github_schemas.py" "$packages" >"$target.part"
mv "$target.part" "$target"
echo "$stamp" >"$target.stamp"
