# shellcheck shell=bash disable=SC2317
# Runs run.sh, and exits with what became of the runner. run.sh itself exits 0 after a crash, and
# a runner that cannot connect tries for ever. $1 is how many seconds that may take.
printed() { grep -qsE "$1" "$HOSTLER_LOG"; }
traced() { grep -qsE "$1" _diag/Runner_*.log; }
fail() { echo "hostler: $1"; exit "${2:-1}"; }

is_connected() {
    grep -aE "$stamp Listening for Jobs|^Restarting runner" "$HOSTLER_LOG" | tail -n 1 | grep -q Jobs
}

# The processes whose line in /proc matches.
processes() { grep -lsE "$1" /proc/[0-9]*/stat | cut -d/ -f3; }

# Write a new notice into the output of the running step, since a runner that is shut down runs no
# hook. It fails if no step runs just now.
pass_on_notice() (
    notice=$(cat "$HOSTLER_NOTICE")
    [ "$notice" != "$(cat .hostler/told)" ] || exit 0
    for worker in $(processes "\(Runner.Worker\) . [0-9]+ $runner "); do
        for step in $(processes "\) [^Z] $worker "); do
            [ -p "/proc/$step/fd/2" ] && printf '\n::error::%s\n' "$notice" >>"/proc/$step/fd/2" &&
                echo "$notice" >.hostler/told && exit 0
        done
    done
    exit 1
) 2>/dev/null

watch() {
    SECONDS=0
    while sleep 1 && kill -0 "$runner"; do
        [ ! -e "$HOSTLER_NOTICE" ] || pass_on_notice
        if is_connected; then SECONDS=0; fi
        if [ "$SECONDS" -ge "$1" ]; then
            true >.hostler/gave_up
            kill -KILL -- "-$runner"
        fi
    done
} 2>/dev/null

stop() {
    stopped=1
    if printed "$stamp Running job: "; then
        for _ in {1..15}; do pass_on_notice && break; sleep 0.2; done
    fi
    kill -INT -- "-$runner"
} 2>/dev/null

# The listener reports a result for a worker that crashed, too. Its own codes are 100 to 105.
worker_died() {
    traced 'Worker finished for job .* Code: ' && ! traced 'Worker finished .* Code: 10[0-5]$'
}

# Job control gives the runner a process group, and keeps INT from being ignored in it.
set -m
bash ./run.sh </dev/null &
# No variable is set earlier, since it could be one of the job's own.
runner=$! stopped='' stamp='^[0-9-]+ [0-9:]+Z:'
set +m
trap stop TERM INT
watch "$1" >/dev/null &
watcher=$!
{ while wait "$runner"; code=$?; kill -0 "$runner"; do :; done; kill "$watcher"; } 2>/dev/null

in_order='^Runner listener exit with 0 return code'
if printed "$stamp Running job: "; then
    ! worker_died || fail "the runner's worker died during its job"
    ! printed "$stamp Job .* completed with result: " || exit 0
    # A job that is cancelled before its worker starts gets no result.
    printed "$in_order" && ! traced 'Send job request message to worker' && exit 0
    fail "the runner died during its job"
elif [ "$code" = 7 ] || printed 'is deprecated and cannot receive'; then
    remedy="update the image, or raise or remove runner_version"
    fail "this version of the runner has expired, so GitHub gives it no jobs; $remedy" 7
elif [ -e .hostler/gave_up ]; then
    fail "the runner could not connect to GitHub's Actions service in $1 seconds"
elif [ -z "$stopped" ]; then
    is_connected || fail "the runner ended before it had connected to GitHub"
    printed "$in_order" || fail "the runner died while it waited for a job"
fi
exit 0
