# shellcheck shell=sh disable=SC2086,SC2154
# The runner has no setting for its jobs' containers, but makes them with the `docker` on its PATH,
# and marks those commands with GITHUB_ACTIONS. `launch.py` sets $hostler_flags for them.

# The runner mounts `externals`, which holds its Node. An engine outside the machine cannot follow
# our link to that, so the first container pays for a copy.
copy_externals() (
    cd "${0%/*}/../.." || exit
    [ ! -L externals ] || { cp -RH externals copy && rm externals && mv copy externals; }
)

case "$* " in
create\ *"-e GITHUB_ACTIONS=true "* | run\ *"-e GITHUB_ACTIONS=true "*)
    [ -z "$DOCKER_HOST" ] || copy_externals || exit 125
    hostler_verb=$1
    shift
    for hostler_host in $HOSTLER_HOSTS; do set -- --add-host "$hostler_host" "$@"; done
    # With the label, the relay makes the ports that it publishes answer at the machine's localhost.
    set -- "$hostler_verb" --label hostler.job=true $hostler_flags "$@"
    ;;
version\ *"{{.Server.APIVersion}}"*)
    # The runner's first command for a job with a container or a service.
    "${0%/*}/../real/docker" "$@" && exit
    [ -n "$HOSTLER_DOCKER" ] ||
        echo "hostler: this pool gives jobs no Docker; set its docker, or add --docker host" >&2
    exit 1
    ;;
esac
exec "${0%/*}/../real/docker" "$@"
