# shellcheck shell=bash
# The runner's last step of a job. It logs what went wrong that no step could see.
oom_kills() {
    grep -hs '^oom_kill ' /sys/fs/cgroup/memory{.events,/memory.oom_control} /proc/vmstat | sed -n 1p
}
set +e
if [ "$1" = count ]; then oom_kills; exit; fi

if [ "$(oom_kills)" != "$(cat "$HOSTLER_RUNNER/.hostler/oom_kills")" ]; then
    echo "::error::The kernel killed a process on this job's machine, which ran out of memory."
fi
if grep -qs 'The runner no longer exists on the server' "$HOSTLER_LOG"; then
    echo "::error::This job was cancelled because its runner was deleted at GitHub."
fi

case $HOSTLER_OWN_HOOK in
'') exit 0 ;;
*.js)
    for node in "$HOSTLER_RUNNER"/externals/node[0-9][0-9]/bin/node; do :; done
    exec "$node" "$HOSTLER_OWN_HOOK"
    ;;
*.ps1) exec pwsh -File "$HOSTLER_OWN_HOOK" ;;
*) exec bash --noprofile --norc -e -o pipefail "$HOSTLER_OWN_HOOK" ;;
esac
