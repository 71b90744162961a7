#!/bin/sh
# Measures a runner's job on a machine that has a kernel of its own. It follows tasks.sh.
#
# Times are in hundredths of a second, and sizes in KiB. The readings so far are in $t/meter, and
# the result goes to $t/usage, for `usage.py`. Each entry point is a subshell, so that a counter in
# an unknown form cannot end the keeper.
# shellcheck disable=SC2154,SC2034,SC2046,SC2030,SC2031,SC2086 # variables are shared with tasks.sh

# Sets $cpu, $memory and $limit. Memory that the kernel could free, such as its caches, is not used.
read_machine() {
  read -r _ a b c _ _ d e _ </proc/stat
  cpu=$((a + b + c + d + e)) cpus=
  while read -r key n _; do
    case $key in
    MemTotal:) limit=$n memory=$n ;;
    MemAvailable:) memory=$((memory - n)) ;;
    SwapTotal:) memory=$((memory + n)) ;;
    SwapFree:) memory=$((memory - n)) && break ;;
    esac
  done </proc/meminfo
}

# Sets $size.
weigh_machine() { set -- $(df -Pk "$work" | tail -n 1) && size=$3; }

# In one write and with no truncation, since the keeper may read it at any time.
save_meter() { echo "$time0 $cpu0 $size0 $peak $most ${mark:-0} ${cache:-0}" 1<>"$t/meter"; }
load_meter() { read -r time0 cpu0 size0 peak most mark cache <"$t/meter"; }

sample() {
  read_clock
  "read_$scope"
  peak=$((memory > peak ? memory : peak))
  [ "$now" -ge "${due:-0}" ] || return 0
  due=$((now + 500)) # the disk is looked at every 5 s
  "weigh_$scope"
  most=$((size > most ? size : most))
}

# Called until the runner has a job, so that its wait is no part of the figures.
reset_meter() (
  [ -n "$scope" ] || exit
  load_meter || { "weigh_$scope" && size0=$size; } || exit
  "read_$scope"
  read_clock
  time0=$now cpu0=$cpu peak=0 most=$size0
  save_meter
)

run_meter() (
  [ -n "$scope" ] && load_meter || exit
  while alive "$t/keeper"; do
    sample
    save_meter
    sleep 1
  done
)

stop_meter() (
  load_meter || exit
  sample
  set -- $(oom_kills) $kills
  echo "time=$((now - time0)) cpu=$((cpu - cpu0)) memory=$peak disk=$((most - size0))" \
    "kills=${4:+$(($2 - $4))} memory_limit=$limit cpu_limit=${cpus:-$(nproc)00}" >"$t/usage"
)

find_meter() { scope=machine; }
