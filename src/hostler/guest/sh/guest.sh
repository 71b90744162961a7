#!/bin/sh
# The guest that connects to hostler, by version 1 of the protocol in docs/internals/guest.md.
# It follows tasks.sh and calls.sh.
# shellcheck disable=SC2154,SC2034 # variables are shared with the other parts

# stream ROUTE FILE NUMBER: one step of a command's input or output, repeated until it is settled.
stream() {
  { cat "$state/identity"; echo "$id $3"; base64 <"$2"; } >"$2.call"
  while alive "$t/keeper"; do
    if (send "$1" "$2.call") && answered "$2.call"; then
      [ "$answer" = again ] || { [ "$answer" = ok ]; return; }
    else
      sleep 1
    fi
  done
  return 1
}

feed() {
  number=0
  true >"$t/in"
  while stream stdin "$t/in" "$number" && { read -r _ && cat; } <"$t/in.call.reply"; do
    number=$((number + 1))
  done
}

# Nothing more is read until hostler has taken the last piece, so a slow caller slows the command.
forward() {
  number=0
  while dd bs=65536 count=1 of="$t/$1" && [ -s "$t/$1" ]; do
    stream "$1" "$t/$1" "$number" || exec cat >/dev/null
    number=$((number + 1))
  done
}

connect_streams() {
  mkfifo "$t/0" "$t/1" "$t/2"
  feed >"$t/0" &
  forward stdout <"$t/1" &
  senders=$!
  forward stderr <"$t/2" &
  senders="$senders $!"
}

# Sets $pid, unless the task has ended.
main_process() {
  until [ -s "$t/pid" ]; do
    alive "$t/keeper" || return
    nap 0.05
  done
  alive "$t/pid"
}

end_task() {
  main_process || return
  if [ "$1" = now ]; then
    kill -TERM "-$pid"
  elif has_job; then
    notify
    return
  else
    kill -s "$signal" "$pid"
    [ "$drains" = 0 ] || return
  fi
  waited=0
  while [ "$((waited += 1))" -le "$grace" ]; do
    sleep 1
    alive "$t/pid" || return
  done
  # A job that slipped in between the probe and the signal is left to finish.
  [ "$1" != now ] && has_job && return
  alive "$t/pid" && kill -9 "-$pid"
} >/dev/null 2>&1

# The machine's counters cannot tell apart tasks that run at the same time.
note_neighbours() {
  for other in "$state"/tasks/[rc].*; do
    [ "$other" = "$t" ] || [ -s "$other/exit" ] || { true >"$other/shared" && true >"$t/shared"; }
  done
}

# The commands. Each may be repeated, and none keeps the guest from its next call.

recall() { [ ! -d "$state/ended/$1" ] || mv "$state/ended/$1" "$state/tasks/"; }

do_start() {
  recall "$1"
  # Once the machine is closing down, only a lease that has begun its work may go on with it.
  if [ -z "$closing" ] || [ -d "$work/$2" ]; then
    start "$@"
  elif mkdir "$state/tasks/$1" 2>/dev/null; then
    say "the machine is shutting down" >"$state/tasks/$1/output"
    echo 143 >"$state/tasks/$1/exit"
  fi
}

# stop ID idle|now. A task that was never started ends here, and so never will be.
do_stop() {
  recall "$1"
  load "$1"
  if mkdir "$t" 2>/dev/null; then echo 143 >"$t/exit"; else end_task "$2" & fi
}

# notice ID TEXT: why its job is about to end. The runner's script may pass that on to the job.
do_notice() {
  [ ! -d "$work/$1" ] || { printf '%s\n' "$2" >"$work/notice" && mv "$work/notice" "$work/$1.notice"; }
}

do_signal() {
  load "$1" && { main_process && kill "-$2" "-$pid"; } >/dev/null 2>&1 &
}

# Its end is on record. Only the name of a runner or a resumable command can come again.
do_drop() {
  case $1 in
  r.* | c.r-*) [ ! -d "$state/tasks/$1" ] || mv "$state/tasks/$1" "$state/ended/" ;;
  c.*) rm -rf "$state/tasks/$1" ;;
  esac
}

do_clear() {
  {
    for task in "$state"/tasks/c.*; do
      load "${task##*/}" || continue
      [ "$cwd" = "$work/$1" ] || continue
      end_task now &
      while [ -d "$t" ] && [ ! -s "$t/exit" ]; do nap 0.05; done
    done
    remove "$work/$1"
    rm -rf "$state/ended/c.r-$1"-*
    notify
  } >/dev/null 2>&1 &
}

do_ping() { :; }

# order SERIES NUMBER COMMAND ARGUMENT...: each line of a poll's reply.
order() {
  [ "$1" != "$series" ] || [ "$2" -gt "$obeyed" ] || return 0
  series=$1 obeyed=$2 verb=$3
  shift 3
  "do_$verb" "$@"
}

report() {
  cat "$state/identity"
  echo "done $series $obeyed"
  ends=0 tails=0
  for task in "$state"/tasks/*; do
    [ -d "$task" ] || continue
    load "${task##*/}"
    code=- output='' job=0
    # Ends beyond 16 wait for the next call, which keeps a report small.
    if ! running && [ "$ends" -lt 16 ] && read -r code <"$t/exit"; then
      ends=$((ends + 1))
      [ ! -s "$t/output" ] || output=$(base64 <"$t/output" | tr -d '\n')
    elif [ -f "$t/1" ] && [ -s "$t/1" ] && [ "$((tails += 1))" -le 16 ]; then
      # If the machine dies, this is all that hostler has.
      output=$(last_output running 2>/dev/null | base64 | tr -d '\n')
    fi
    [ ! -e "$t/job" ] || job=1
    echo "task $id $job ${code:--} $output"
    if [ "${code:--}" != - ] && [ -s "$t/usage" ] && read -r usage <"$t/usage"; then
      echo "usage $id $usage"
    fi
  done
  if [ ! -s "$state/tasks/p/exit" ] && read -r step <"$state/tasks/p/step"; then
    echo "step $step"
  fi 2>/dev/null
  for lease in "$work"/l.*; do
    [ ! -e "$lease" ] || echo "lease ${lease##*/}"
  done
}

# Nobody wants this machine. Stop what has no job, and halt once nothing runs.
wind_down() {
  busy=
  for task in "$state"/tasks/*; do
    load "${task##*/}" || continue
    running || continue
    busy=1
    [ -e "$t/job" ] || end_task idle &
  done
  # No job that began while hostler answered, or before its runner was stopped, may still run.
  [ -z "$job_limit" ] || [ "$silence" -lt "$((patience + job_limit))" ] || busy=
  [ -n "$busy" ] || { say "halting: $1"; halt_machine 0; }
}

# Whether a runner or a command has yet to end. With an argument, each is stopped in that way.
unfinished() {
  any=
  for task in "$state"/tasks/[rc].*; do
    if ! load "${task##*/}" || [ -s "$t/exit" ]; then continue; fi
    any=1
    case $1$id in idler.* | now*) end_task "$1" & ;; esac
  done
  [ -n "$any" ]
}

holds() { [ -e "$1" ]; }

let_jobs_end() {
  quiet=0
  unfinished idle
  while may_wait; do
    if unfinished ''; then
      quiet=0
    elif ! holds "$work"/l.* || [ "$((quiet += 1))" -gt 3 ]; then # it may be between two commands
      break
    fi
    sleep 1
  done
  unfinished now
  wait
  # A task is dropped once hostler has its end.
  left=25
  while holds "$state"/tasks/[rc].* && may_wait; do nap 0.2; done
}

# The guest takes 10 less than it was started with, and each task 10 more than the guest. So it runs
# ahead of jobs even where it may not raise its own priority.
add_niceness() {
  read -r stat </proc/$$/stat
  # shellcheck disable=SC2086
  set -- "$1" ${stat##*) }
  renice "$((${18} + $1))" -p $$
} >/dev/null 2>&1

# What the bootstrap script started is gone after a reboot. It leaves a script to bring that back.
prepare_again() {
  [ -s "$state/reboot" ] && ! alive "$state/tasks/p/keeper" || return 0
  rm -rf "$state/tasks/p"
  start p p TERM 0 "$(cat "$state/reboot")" '' "$(cat "$state/reboot.secrets")"
}

serve() {
  take_charge
  add_niceness -10
  if [ ! -s "$state/identity" ]; then
    unset token # in case the environment exports that name
    read -r machine token <"$state/token"
    echo "$machine $(random)$(random) $token" >"$state/identity"
    sync "$state/identity" "$state" 2>/dev/null
  fi
  prepare_again
  series=- obeyed=0 failures=0 silence=0
  trap disconnect EXIT
  while :; do
    woke=
    report >"$poll"
    began=$(date +%s)
    if send_report && answered "$poll"; then
      if [ "$answer" = unknown ]; then
        [ -z "$closing" ] || leave # hostler itself is deleting it
        wind_down "hostler does not know this machine"
        interruptibly sleep 4
        silence=$((silence + 4))
        continue
      elif [ "$(tail -n 1 "$poll.reply")" = '#end' ]; then
        failures=0 silence=0
        # shellcheck source=/dev/null
        . "$poll.reply"
        rm -f "$poll.reply"
        continue
      fi
    fi
    [ -z "$woke" ] || continue
    [ "$failures" != 1 ] || say "cannot reach $url: $(cat "$poll.error")"
    interruptibly sleep "$((failures < 4 ? failures : 4))"
    failures=$((failures + 1))
    # One call counts for no more than it can take, so time spent frozen is not silence.
    took=$(($(date +%s) - began))
    silence=$((silence + (took < 0 || took > 100 ? 5 : took)))
    [ "$silence" -lt "$patience" ] || wind_down "no answer from $url for $silence s"
  done
}
