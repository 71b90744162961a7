#!/bin/bash
# A fake of the runner's run.sh, with its exit codes and its handling of signals.
root=$(cd -P "$(dirname "${BASH_SOURCE[0]}")" && pwd)

listen() {
    if [ "$(id -u)" = 0 ] && [ -z "$RUNNER_ALLOW_RUNASROOT" ]; then
        echo "Must not run interactively with sudo"
        return 1
    fi
    "$root/bin/Runner.Listener" run "$@"
    case $?:$ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE in
        0:*) echo "Runner listener exit with 0 return code" ;;
        7:1) return 7 ;;
        [234]:*) sleep 1 && return 2 ;;
        *) echo "The listener failed, which this script does not pass on" ;;
    esac
}

if [ -n "$RUNNER_MANUALLY_TRAP_SIG" ]; then
    set -m
    trap 'kill -INT -"$helper"' INT TERM
fi
status=2
while [ "$status" = 2 ]; do
    if [ -n "$RUNNER_MANUALLY_TRAP_SIG" ]; then
        listen "$@" &
        helper=$!
        wait "$helper"
    else
        (listen "$@")
    fi
    status=$?
    [ "$status" != 2 ] || echo "Restarting runner..."
done
echo "Exiting runner..."
if [ -n "$RUNNER_MANUALLY_TRAP_SIG" ]; then
    trap - INT TERM
    wait "$helper"
elif [ "$status" != 7 ]; then
    status=0
fi
exit "$status"
