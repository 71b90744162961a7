# shellcheck shell=sh disable=SC2154,SC2016
# The runner has no setting for its jobs' containers, but makes them with the `docker` on its PATH,
# and marks those commands with GITHUB_ACTIONS. It follows start.sh and the line that sets $passed.
#
# It mounts `externals`, which holds its Node. An engine outside the machine cannot follow our link
# to that, so the first container pays for a copy.
if [ -n "$passed$DOCKER_HOST" ] && docker=$(command -v docker); then
    mkdir -p .hostler/real && ln -s "$docker" .hostler/real/docker || exit 1
    printf '%s\n' '#!/bin/sh' \
        'case $1 in create | run) case " $* " in *" -e GITHUB_ACTIONS=true "*)' \
        '    [ -z "$DOCKER_HOST" ] || (cd "${0%/*}/.." && if [ -L externals ]; then' \
        '        cp -RH externals externals.copy && rm externals && mv externals.copy externals' \
        '    fi) || exit 125' \
        '    eval "shift; set -- $1 '"$passed"' \"\$@\"" ;;' \
        'esac ;; esac' \
        'exec "${0%/*}/real/docker" "$@"' >.hostler/docker
    chmod +x .hostler/docker
    PATH=$PWD/.hostler:$PATH
fi
