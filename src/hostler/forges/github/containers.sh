# shellcheck shell=sh disable=SC2154
# Puts docker.sh before the machine's `docker`. It follows start.sh; `launch.py` sets the variables.
if docker=$(command -v docker); then
    mkdir -p .hostler/bin .hostler/real && ln -s "$docker" .hostler/real/docker &&
        printf '#!/bin/sh\n%s' "$wrapper" >.hostler/bin/docker || exit 1
    chmod +x .hostler/bin/docker
    PATH=$PWD/.hostler/bin:$PATH
fi
