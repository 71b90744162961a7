# shellcheck shell=sh disable=SC2154,SC2317
# Runs the runner, "$@", and passes hostler's signals on. It follows the lines that define
# start_runner, which becomes the runner, and $task_line.

# TERM ends the job. If hostler has a reason, it writes that in the job's log, which a runner that
# reports its own end would close first.
end_job() {
  true >stop
  if [ -s "$HOSTLER_NOTICE" ]; then kill -9 "$runner_pid"; else kill "$runner_pid"; fi 2>/dev/null
}

# USR2 stops a runner that has no job. before_fetch.sh does that, where the runner calls it.
stop_if_idle() {
  true >stop
  [ -e fetching ] || grep -Eq "$task_line" "$HOSTLER_LOG" || kill "$runner_pid" 2>/dev/null
}

# Forgejo's runner listens for ever at an address where something else answers.
watch_connection() {
  sleep 70
  grep -Eq "declared? successfully|$task_line" "$HOSTLER_LOG" || { true >unheard && kill "$(cat pid)"; }
}

set +e
watch_connection >/dev/null 2>&1 8>&- &
watcher=$! runner_pid=''
trap end_job TERM INT
trap stop_if_idle USR2
while :; do
  rm -f again fetching
  start_runner "$@" &
  runner_pid=$!
  echo "$runner_pid" >pid
  [ ! -e stop ] || kill "$runner_pid"
  # A signal cuts the wait short.
  until wait "$runner_pid"; code=$?; ! kill -0 "$runner_pid"; do :; done 2>/dev/null
  if [ ! -e again ] || [ -e stop ]; then break; fi
done
kill "$watcher" 2>/dev/null
if [ -p output ]; then
  exec 8>&-
  wait
fi
[ ! -e refused ] || code=0
[ ! -e unheard ] || { echo "hostler: the runner could not connect to its forge" && code=1; }
exit "$code"
