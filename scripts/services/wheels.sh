#!/bin/sh
# Get what building hostler and its base install need, so that the tests of installs call no index.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
target=$root/.tools/wheels
if cmp -s "$root/pyproject.toml" "$target/pyproject.toml"; then exit 0; fi
mkdir -p "$target"
"$root/.venv/bin/python" - "$root/pyproject.toml" >"$target/wanted.txt" <<'END'
import pathlib, sys, tomllib
project = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())
print(*project["build-system"]["requires"], *project["project"]["dependencies"], sep="\n")
END
"$root/.venv/bin/pip" wheel --quiet --disable-pip-version-check --wheel-dir "$target" \
    --requirement "$target/wanted.txt"
cp "$root/pyproject.toml" "$target/"
