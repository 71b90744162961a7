#!/bin/sh
# Get fakepve, which imitates Proxmox VE, into an environment of its own. It is under the AGPL, so
# the tests only run it as a program, and read the API schema that it ships.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
target=$root/.tools/fakepve
[ ! -f "$target/ready" ] || exit 0
"$root/.venv/bin/python" -m venv --without-pip "$target"
"$root/.venv/bin/pip" --python "$target/bin/python" install --quiet --disable-pip-version-check \
    fakepve==0.5.0
touch "$target/ready"
