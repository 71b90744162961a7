#!/bin/sh
# Get what hostler's build, base install and image need, so that the tests of those call no index.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
target=$root/.tools/wheels
if cat "$0" "$root/pyproject.toml" | cmp -s - "$target/ready"; then exit 0; fi
mkdir -p "$target"
"$root/.venv/bin/python" - "$root/pyproject.toml" >"$target/wanted.txt" <<'END'
import pathlib, sys, tomllib
project = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())
extras = project["project"]["optional-dependencies"]
print(*project["build-system"]["requires"], *project["project"]["dependencies"], sep="\n")
print(*extras["kubernetes"], *extras["postgresql"], sep="\n")
END
"$root/.venv/bin/pip" wheel --quiet --disable-pip-version-check --wheel-dir "$target" \
    --requirement "$target/wanted.txt"
cat "$0" "$root/pyproject.toml" >"$target/ready"
