#!/bin/sh
# The agentless guest, which runs the one runner in its boot script and halts. It follows tasks.sh.
# shellcheck disable=SC2154,SC2034 # variables are shared with tasks.sh

# run WHAT, then the arguments of `start`. After a reboot it only tells how the task ended.
run() {
  what=$1
  shift
  [ "$1" = p ] || forget_boot_data "$1"
  start "$@"
  sync "$state/tasks" 2>/dev/null
  load "$1"
  shown=0 stage=$what left=$idle_limit
  [ "$id" != p ] || left=$boot_limit
  while woke='' && running; do
    interruptibly sleep 5 && show_output 2>/dev/null
    keep_time
  done
  read -r code <"$t/exit"
  [ ! -s "$t/usage" ] || [ ! -e "$t/job" ] || say "usage $(cat "$t/usage")"
  cat "$t/output" 2>/dev/null
  [ "$id$code" != p0 ] || return 0
  [ "$code" != 0 ] || [ -e "$t/job" ] || say "the runner had no job"
  say "the $what exited with code $code"
  rm -f "$state/job"
  halt_machine "${code:-1}"
}

# A job may be root. $HOSTLER_BOOT is the copy of the boot script that a provider runs at each boot.
forget_boot_data() {
  rm -f "$state/job"
  echo "run runner $1" >"$state/job"
  [ -n "$HOSTLER_BOOT" ] && rm -f "$HOSTLER_BOOT" &&
    echo "exec sh \"$self\" serve" >"$HOSTLER_BOOT"
  unset HOSTLER_BOOT
}

# Each stage has a limit, in case hostler is gone. Naps are counted, since clocks jump.
keep_time() {
  left=$((left - 5))
  [ "$left" -gt 0 ] || has_job
  if [ "$stage" != job ] && [ -e "$t/job" ]; then stage=job left=$job_limit; fi
  [ "$left" -le 0 ] || return 0
  case $stage in
  runner)
    say "stopping the runner: no job for $idle_limit s"
    alive "$t/pid" && kill -s "$signal" "$pid"
    # A job that slips in gets its time, and a runner that drains may hold one that does not show.
    stage="runner's stop" left=60
    [ "$drains" = 0 ] || left=$job_limit
    return
    ;;
  job)
    echo "$limit_notice" >"$work/notice" && mv "$work/notice" "$work/$id.notice"
    sleep 15 # for the runner to put that in the job's log
    ;;
  esac
  say "halting: the $stage has passed its time limit"
  halt_machine 1
}

# Copies new output to the console, which is all that is left if the machine dies. A serial
# console is slow, so it gets only the end.
show_output() {
  lines=$(wc -l <"$t/1") && [ "$lines" -gt "$shown" ] || return 0
  sed -n "$((shown + 1)),$((lines))p" "$t/1" | redact | tail -c 4096
  shown=$lines
}

# The guest exits by itself when the runner does.
let_jobs_end() {
  [ "$id" != p ] && alive "$t/pid" || return
  has_job || kill -s "$signal" "$pid"
  while may_wait; do sleep 1; done
  alive "$t/pid" && kill -TERM "-$pid"
  left=10
  while may_wait; do sleep 1; done
}

serve() {
  take_charge
  eval "$(cat "$state/job")" # which leaves the file closed, so that it can be removed
}

# The machine halts after its one task, whatever is left of that.
leaving=1
