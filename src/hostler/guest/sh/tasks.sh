#!/bin/sh
# Starts, watches and ends tasks. Both modes begin with this part; `scripts.py` joins the parts.
#
# A task is a directory, $state/tasks/ID, and $t names the one in hand. Its id says what it is:
# `p` the bootstrap script, `r.NAME` a runner, `c.NAME` a caller's command. Its files:
#   script probe secrets   what was sent
#   settings               cwd, signal, drains and marker, and a runner's workspace
#   keeper pid             stamps of the process that waits for it, and of its main process
#   job                    the probe has succeeded
#   keep                   a runner's workspace outlasts it, for whoever inspects the machine
#   after                  run once a runner has ended, if the pool has such a step
#   step warnings          what a bootstrap script is doing, and its warnings
#   meter usage shared     a runner's readings, their result, and that another task ran beside it
#   exit output            it has ended, with all that it started
#
# An agentless guest goes without the lines that end in "# connected".
# shellcheck disable=SC2154 # these come from the settings files

self=$0
state=${self%/*}
work=${state%/*}/work
# A workspace's path has no machine's name in it, since caches hold paths.
workspaces=${HOSTLER_WORKSPACES:-${HOSTLER_DIR:+$work}}
workspaces=${workspaces:-${state%/*/*}/hostler-work}
# shellcheck source=/dev/null
. "$state/settings"

say() { printf 'hostler: %s\n' "$*"; }
nap() { sleep "$1" 2>/dev/null || sleep 1; }
random() { od -An -v -N16 -tx1 /dev/urandom | tr -d ' \n'; }
remove() { rm -rf "$1" 2>/dev/null || { chmod -R u+rwx "$1"; rm -rf "$1"; }; }

load() {
  id=$1 t=$state/tasks/$1 marker='' workspace=
  # shellcheck source=/dev/null
  [ -s "$t/settings" ] && . "$t/settings"
}

# A pid alone may be another process's by now. With its start time and the boot's id it cannot.
identify() {
  read -r boot </proc/sys/kernel/random/boot_id
  read -r stat <"/proc/$1/stat" || return
  # shellcheck disable=SC2086
  set -- "$1" ${stat##*) }
  [ "$2" != Z ] && stamped="$1 ${21} $boot"
} 2>/dev/null

stamp() { identify $$ && echo "$stamped" >"$1"; }

# Whether the process stamped in file $1 still runs. Sets $pid.
alive() {
  read -r pid rest <"$1" && identify "$pid" && [ "$stamped" = "$pid $rest" ]
} 2>/dev/null

notify() { alive "$state/guest" && kill -USR1 "$pid"; }

# Wait for a command, unless `notify` cuts it short.
interruptibly() {
  "$@" &
  child=$!
  [ -z "$woke" ] || kill -9 "$child"
  wait "$child"
  status=$?
  [ -z "$woke" ] || wait "$child" # the signal ended the first wait, not the command
  child=
  return "$status"
} 2>/dev/null

# The task's processes: its session $1, the children of $2, and those that left the session but
# still carry its marker or write to its output.
members() {
  {
    grep -lsE "\) [^ZX] (($2) |[0-9]+ [0-9]+ $1 )[^)]*$" /proc/[0-9]*/stat
    # Some greps stop at a NUL unless given -z; the others do not know -z.
    grep -lsz "^$marker=" /proc/[0-9]*/environ || grep -ls "$marker=" /proc/[0-9]*/environ
    for fd in /proc/[0-9]*/fd/[12]; do
      # shellcheck disable=SC3013 # every shell that we run on has -ef
      if [ "$fd" -ef "$t/1" ] || [ "$fd" -ef "$t/2" ]; then echo "$fd"; fi
    done
  } 2>/dev/null | cut -d/ -f3 | sort -u
}

# Kill the task's processes. They are frozen first, so that none forks or is orphaned out of sight.
# shellcheck disable=SC2086
reap() {
  [ -n "$marker" ] || return 0
  rounds=0
  while found=$(members "${1:-x}" x) && [ -n "$found" ]; do
    for _ in 1 2 3 4 5 6 7 8; do
      kill -STOP $found
      frozen=$found
      found=$(members "${1:-x}" "$(printf '%s|' $found)x")
      [ "$found" != "$frozen" ] || break
    done
    kill -9 $frozen $found
    # One that cannot be killed keeps its slot taken, but must not keep the machine from halting.
    rounds=$((rounds + 1))
    [ "$rounds" -lt 5 ] || { [ -z "$leaving" ] && sleep 1; } || break
  done
} 2>/dev/null

has_job() {
  [ ! -e "$t/job" ] || return 0
  [ -s "$t/probe" ] && read -r pid rest <"$t/pid" &&
    (cd "$cwd" && HOSTLER_LOG=$t/1 HOSTLER_PID=$pid sh "$t/probe") </dev/null >/dev/null &&
    true >"$t/job"
} 2>/dev/null

# Sets $now, in hundredths of a second.
read_clock() { read -r now _ </proc/uptime && now=$((${now%.*} * 100 + 1${now#*.})); }

# A probe forks, so on a slow machine the pauses grow to leave the processor to the runner.
watch_for_job() {
  looks=0
  until read_clock; began=$now; has_job; do
    reset_meter
    read_clock
    pause=$(((now - began) / 10))
    if [ "$pause" = 0 ] && [ "$((looks += 1))" -lt 100 ]; then
      nap 0.2
    else
      sleep "$((pause < 5 ? pause + 1 : 5))"
    fi
    alive "$t/keeper" || return
  done
  notify
  run_meter
}

# awk redacts the secrets, since the shell's patterns take minutes over a long one. Without awk
# no output is kept.
redact() {
  tr -d '\000' | LC_ALL=C SECRETS=$t/secrets awk '
    BEGIN { while ((got = (getline secret <ENVIRON["SECRETS"])) > 0) secrets[++count] = secret }
    got < 0 { exit }
    {
      gsub(/\033\[[0-9;?]*[A-Za-z]|\r$/, "")
      gsub(/\r/, "\n")
      gsub(/[\001-\010\013-\037\177]/, "")
      line = $0
      for (n = 1; n <= count; n++) {
        for (clean = ""; (at = index(line, secrets[n])); line = substr(line, at + length(secrets[n])))
          clean = clean substr(line, 1, at - 1) "***"
        line = clean line
      }
      print line
    }'
}

# A line that the cut runs through is left out: it may hold a secret's end. With an argument, so
# is a last line that is still being written.
last_output() (
  export LC_ALL=C
  first=1
  [ "$(wc -c <"$t/1")" -le 65536 ] || first=2
  {
    { tail -c 65536 "$t/1"; [ -z "$1" ] || echo; } | tail -n "+$first" | sed "${1:+\$d}" | redact
    [ -n "$1" ] || printf %s "$cause"
  } | tail -c 4096
)

# How many processes the kernel has killed for want of memory.
oom_kills() { grep -s '^oom_kill ' "${oom_counter:-/proc/vmstat}"; }

# Sets $cause, if the machine shows why a task failed. Its files are not removed yet.
find_cause() {
  if [ -n "$kills" ] && [ "$kills" != "$(oom_kills)" ]; then
    cause=$(say "a process was killed: out of memory")$newline
  fi
  # shellcheck disable=SC2046
  set -- $(df -Pk "$work" | tail -n 1)
  [ "${4:-1024}" -ge 1024 ] || cause=$cause$(say "the disk is full")$newline
}

# Its main process has ended with code $1. Its session, if that is still its own, is $2.
finish() {
  cause=
  [ "$1" = 0 ] || [ ! -f "$t/1" ] || find_cause
  # The bootstrap script may leave services running. A lease keeps its files until it is cleared.
  case $id in
  r.*)
    reap "$2"
    has_job
    [ ! -s "$t/after" ] || timeout 60 sh "$t/after"
    [ ! -e "$t/keep" ] || workspace='' # connected
    for each in "$work/$id" "$work/$id.notice" "$workspace"; do remove "$each"; done
    ;;
  c.*) reap "$2" ;; # connected
  esac
  [ ! -d "$work/$id.own" ] || rm -rf "$work/$id.own"
  # shellcheck disable=SC2086
  [ -z "$senders" ] || wait $senders # connected
  if [ -f "$t/1" ] && [ -f "$t/secrets" ]; then last_output '' >"$t/output"; fi
  if [ "$id$1" != p0 ]; then
    rm -f "$t/1"
  elif [ -s "$t/warnings" ]; then
    redact <"$t/warnings" | tail -c 4096 >"$t/output"
  else
    rm -f "$t/output"
  fi
  rm -f "$t/script" "$t/secrets"
  echo "$1" >"$t/exit"
}

become() {
  load "$1"
  case $id in
  c.*) exec <"$t/0" >"$t/1" 2>"$t/2" ;; # connected
  *) exec >>"$t/1" 2>&1; export HOSTLER_LOG="$t/1" ;;
  esac
  stamp "$t/pid"
  add_niceness 10 # connected
  cd "$cwd" || exit 126
  export "$marker=1"
  if [ -n "$workspace" ]; then
    export HOSTLER_WORK="$workspace" HOSTLER_NOTICE="$work/$id.notice"
    mkdir -p "$workspace" && chmod 700 "$workspace" || exit 126
  fi
  script=$t/script shell=sh
  # shellcheck source=/dev/null
  [ "$id" = p ] || [ ! -s "$state/enter" ] || . "$state/enter"
  # The guest itself may have been started with signals ignored, which only GNU env can undo.
  ! env --default-signal true 2>/dev/null || shell="env --default-signal $shell"
  # shellcheck disable=SC2086
  exec $shell "$script"
}

# The keeper runs the task, or with `adopt` takes over from a keeper that was killed.
keep() {
  load "$1"
  trap : TERM # a signal for every process must not lose the task's exit code
  stamp "$t/keeper"
  exec >/dev/null
  note_neighbours # connected
  case $id$2 in
  c.* | *adopt) ;;
  *) find_meter; kills=$(oom_kills); [ "$id" = p ] || reset_meter ;;
  esac
  if [ -s "$t/probe" ]; then watch_for_job & fi
  if [ "$2" = adopt ]; then
    while alive "$t/pid"; do sleep 1; done
    code=137
  else
    case $id in c.*) connect_streams ;; esac # connected
    setsid sh "$self" become "$id"
    code=$?
    [ ! -s "$t/meter" ] || { stop_meter; complete_usage; }
  fi
  read -r session rest <"$t/pid"
  finish "$code" "$session"
  notify
  kill -9 "-$$"
}

# `&` would leave INT and QUIT ignored for good. The second setsid leads a group, so it forks
# instead. The substitution returns once the keeper has stamped itself and closed its output.
detach() { : "$(setsid setsid sh "$self" keep "$id" "$1" </dev/null 2>/dev/null 8<&-)"; }

# start ID DIRECTORY SIGNAL DRAINS SCRIPT PROBE SECRETS [KEEP]. Making its directory is the one chance.
start() {
  id=$1 t=$state/tasks/$1
  mkdir "$t" 2>/dev/null || return 0
  [ -d "$work/$2" ] || mkdir -m 700 "$work/$2"
  printf %s "$5" >"$t/script" && printf %s "$6" >"$t/probe" && printf %s "$7" >"$t/secrets" ||
    return
  [ -z "$8" ] || true >"$t/keep" # connected
  read -r first <"$t/script"
  settings="cwd=\$work/$2 signal=$3 drains=$4 marker=HOSTLER_TASK_$(random)"
  # A runner's first line sets its slot.
  case $id in r.*) settings="$settings workspace=\$workspaces/${first##*=}" ;; esac
  echo "$settings" >"$t/settings" && detach run
}

# Whether the task in hand has yet to end. One that died with the machine ends here.
running() {
  [ ! -s "$t/exit" ] || return 1
  alive "$t/keeper" && return
  [ ! -s "$t/exit" ] || return 1
  alive "$t/pid" && detach adopt && return
  finish 137 >/dev/null 2>&1
  return 1
}

end_tasks() {
  leaving=1
  [ -z "$child" ] || kill -9 "$child"
  for task in "$state"/tasks/*; do
    load "${task##*/}" || continue
    if alive "$t/keeper"; then kill -9 "-$pid"; fi
    alive "$t/pid" || pid=
    reap "$pid"
  done
} 2>/dev/null

halt_machine() {
  end_tasks
  eval "$halt"
  exit "$1"
}

leave() {
  end_tasks
  exit 143
}

# After TERM, the machine has $HOSTLER_GRACE seconds. Each mode's `let_jobs_end` runs beside the
# guest, and waits $left of them before it passes TERM on.
close_down() {
  trap '' TERM
  left=${HOSTLER_GRACE:-30}
  left=$((left > 30 ? left - 15 : left / 2))
  let_jobs_end
  alive "$state/guest" && kill -USR2 "$pid"
} >/dev/null 2>&1

may_wait() { alive "$state/guest" && [ "$((left -= 1))" -ge 0 ]; }

wake() {
  woke=1
  [ -z "$child" ] || kill -9 "$child" 2>/dev/null
}

take_charge() {
  if alive "$state/guest"; then say "a guest already runs in ${state%/*}"; exit 1; fi
  trap wake USR1
  trap leave INT USR2
  trap : HUP
  stamp "$state/guest"
  # The extra subshell keeps $! as it is.
  trap '[ -n "$closing" ] || (close_down &); closing=1 halt=; wake' TERM
  mkdir -p "$state/tasks" "$work"
  mkdir -p "$state/ended" # connected
  # Tasks must not pass for the service that booted the guest, nor have its 1,024 open files.
  unset NOTIFY_SOCKET INVOCATION_ID JOURNAL_STREAM
  # shellcheck disable=SC3045 # every shell that we run on has -H, -S and -n
  [ "$(ulimit -Sn)" -ge 65536 ] || ulimit -Sn 65536 2>/dev/null || ulimit -Sn "$(ulimit -Hn)"
  for tool in setsid base64 cut dd grep mkfifo od sort tail tr wc; do
    command -v "$tool" >/dev/null || { say "this machine lacks $tool"; halt_machine 1; }
  done
}

# meter.sh and meter_cgroup.sh replace these, where there is room and need for them.
for each in find_meter reset_meter run_meter complete_usage; do eval "$each() { :; }"; done

# shellcheck disable=SC2034
woke='' child='' closing='' leaving='' senders='' kills='' scope='' oom_counter='' cause='' newline='
'
