#!/bin/sh
# Runs gitlab-runner for one job, and does what it does not do by itself:
#
# - It stops a runner that is refused or cannot connect, which would ask for ever.
# - It revokes the runner's token as soon as there is a job.
# - It says in the job's log why hostler ends the job, or that the runner has died.
# - It exits 0 only if the runner ended in order. The runner's own code is nearly always 0.
#
# It follows log_shell.sh or log_docker.sh. `launch.py` sets its variables and `hostler_kills`.
# shellcheck disable=SC2154,SC2317 # traps call some of the functions

logged() { grep -qE "$1" "$HOSTLER_LOG"; }
polled() { logged "Checking for jobs\.\.\. ($1)"; }

# Say $1 in the running job's log, unless file $2 shows that it has been said.
announce() {
  [ "$1" != "$(cat "$2")" ] || return 0
  print_in_job "hostler: $1" && printf %s "$1" >"$2"
} 2>/dev/null

# Add a line to the log of a job whose runner is gone. GitLab takes it only at the log's end,
# and says where that is when it refuses another place.
append() {
  job=$(sed -n 's/.*Checking for jobs\.\.\. received.*job[^=]*=\([0-9][0-9]*\).*/\1/p' "$HOSTLER_LOG" | tail -n 1)
  printf '\nhostler: %s\n' "$1" >line
  at=0
  for _ in 1 2; do
    printf 'JOB-TOKEN: %s\n' "${token:=$(job_token)}" |
      curl -qfsS -m 10 -X PATCH -H @- -H Content-Type:text/plain -D answer --data-binary @line \
        -H "Content-Range: $at-$((at + $(wc -c <line) - 1))" "$url/api/v4/jobs/$job/trace" && return
    at=$(sed -n 's/^[Rr]ange: *0-\([0-9]*\).*/\1/p' answer)
  done
} >/dev/null 2>&1

# The runner logs its failed calls but not the others, so a failure only prompts a test.
check_connection() {
  count=$(grep -cE 'Checking for jobs\.\.\. (failed|GitLab instance)' "$HOSTLER_LOG")
  [ "$count" != "$failures" ] || return 0
  # One that has listened for a while gets time for GitLab to restart.
  due=${due:-$((now + (now < began + 60 ? patience : 120)))}
  [ "$now" -ge "$due" ] || return 0
  failures=$count due=
  timeout 10 "$runner" verify -c "$PWD/config.toml" 2>&1 | grep -q 'Verifying runner\.\.\. is' ||
    touch unreachable quit
}

watch() {
  began=$(date +%s) failures=0 due='' received='' draining=''
  while sleep 1 && kill -0 "$pid"; do
    now=$(date +%s)
    if polled 'forbidden|client error'; then
      kill -TERM "$pid" # it now sleeps for 5 minutes, and QUIT does not wake it
      return
    elif [ -n "$received" ] || polled received; then
      [ -n "$received" ] || sh "$PWD/revoke" &
      received=${received:-$now}
      [ ! -s "$HOSTLER_NOTICE" ] || announce "$(cat "$HOSTLER_NOTICE")" noticed
      [ "$now" -lt "$((received + warn_after))" ] || announce "$warning" warned
    elif [ ! -e quit ]; then
      check_connection
    fi
    # QUIT lets a job finish, even one that a call in flight brings. It is sent at a job's arrival
    # too, since --max-builds does not count one that was cancelled on its way.
    if [ -z "$draining" ] && { [ -n "$received" ] || [ -e quit ]; } && logged 'Starting runner'; then
      draining=1
      kill -QUIT "$pid"
    fi
  done
} 2>/dev/null

# The guest kills this script 10 s after TERM. A runner that needs longer leaves the log to `append`.
abort() {
  trap '' TERM
  kill "$watcher"
  { sleep 7 && kill -9 "$pid"; } &
  watcher=$!
  cause=$(cat "$HOSTLER_NOTICE")
  if polled received; then
    token=$(job_token)
    announce "${cause:=The machine of this job was told to stop.}" noticed
    sleep 1
  fi
  kill -TERM "$pid"
} 2>/dev/null

cause='' token='' killed=$(hostler_kills)
trap 'trapped=1; true >quit' QUIT
# In a session of its own, so that a TERM for this script's group does not end the job unexplained.
PATH=$gate$PATH setsid "$runner" run-single -c "$PWD/config.toml" -r "$title" --max-builds 1 </dev/null &
pid=$!
watch &
watcher=$!
trap 'trapped=1; abort' TERM
while :; do
  trapped=
  wait "$pid"
  code=$?
  if [ -z "$trapped" ] || [ "$code" -le 128 ]; then break; fi
done
kill -9 "$watcher" 2>/dev/null

if polled received; then
  ended='Job (succeeded|failed)|job-status[^=]*=cancel|coordinator\.\.\. (forbidden|job failed)'
  if [ "$code" = 0 ] && logged "$ended"; then
    [ -z "$cause" ] && logged 'Job failed: aborted' || exit 0
  fi
  [ "$killed" = "$(hostler_kills)" ] || cause=${cause:-The machine of this job ran out of memory.}
  cause=${cause:-The runner died during this job, with exit code $code.}
  # A notice has the link already, and the title has it after the runner's name.
  [ -s "$HOSTLER_NOTICE" ] || [ "$title" = "$name" ] || cause="$cause${title#"$name".}"
  append "$cause"
elif [ -e unreachable ] || polled 'client error'; then
  echo "hostler: gitlab-runner cannot connect to $url" >&2
else
  exit "$code"
fi
exit "$((code ? code : 1))"
