#!/bin/sh
# Get moto, which imitates AWS, into an environment of its own.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
target=$root/.tools/moto
[ ! -f "$target/ready" ] || exit 0
"$root/.venv/bin/python" -m venv --without-pip "$target"
# Its "server" extra would bring what every other AWS service needs.
"$root/.venv/bin/pip" --python "$target/bin/python" install --quiet --disable-pip-version-check \
    --no-compile 'moto[ec2,ssm]>=5.2,<6' flask flask-cors
touch "$target/ready"
