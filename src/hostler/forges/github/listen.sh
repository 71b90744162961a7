# shellcheck shell=sh
# Becomes the runner, in the directory that start.sh has entered.
export ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=1
export RUNNER_ALLOW_RUNASROOT=1
export RUNNER_MANUALLY_TRAP_SIG=1 # or a signal would end run.sh and leave the listener

# run.sh is sourced, so that it is the main process and we still have the last word.
# shellcheck disable=SC2016
exec bash -c '
last_word() {
    if [ "$1" = 7 ] || grep -qs "is deprecated and cannot receive" "$HOSTLER_LOG"; then
        echo "hostler: this version of the runner has expired, so GitHub gives it no jobs;" \
            "update the image, or raise or remove runner_version"
    fi
}
trap "last_word \$?" EXIT
. ./run.sh' run.sh
