#!/bin/sh
# Extends meter.sh to a machine that may be a container, or have containers beside it.
#
# $scope says whose counters are the job's: those of the `machine`, of its cgroup (`v1` or `v2`), or
# `none`. The last goes for a process on a host, whose counters take in everything else there.
# shellcheck disable=SC2154,SC2034,SC2046 # variables are shared with tasks.sh and meter.sh

# find_group DIRECTORY CONTROLLER: sets $group. A privileged container may see the host's whole
# tree. Its own group then has its id in the name, and any other group is not its alone.
find_group() {
  group=/sys/fs/cgroup$1
  [ -e "$group/release_agent" ] || { [ -z "$1" ] && [ ! -e "$group/cgroup.type" ]; } || return 0
  own=$(grep -E "^[0-9]+:([^:]*,)?$2(,[^:]*)?:.*[0-9a-f]{64}" /proc/self/cgroup) &&
    group=$group${own#*:*:}
}

find_meter() {
  scope=none oom_counter=/dev/null
  rm -f "$state/relay/usage.${workspace##*/}" # which starts the relay's count afresh
  if [ -n "$shares_host" ]; then
    return
  elif [ "$(readlink /proc/self/ns/pid)" = 'pid:[4026531836]' ]; then # the kernel's first
    [ -z "$halt" ] || scope=machine oom_counter=/proc/vmstat
  elif find_group '' '' && [ -r "$group/memory.current" ]; then
    scope=v2 oom_counter=$group/memory.events
  elif find_group /cpu cpu && quotas=$group && find_group /cpuacct cpuacct && times=$group &&
    find_group /memory memory && [ -r "$group/memory.stat" ]; then
    scope=v1 oom_counter=$group/memory.oom_control
  fi
}

# The kernel's high-water mark $1 catches a peak between two samples, but includes its caches. So a
# rise of it counts without the larger of the caches before and after. $2 is the use with caches.
count_memory() {
  before=${cache:-0} cache=$(($2 / 1024 - memory))
  brief=$(($1 / 1024 - (before > cache ? before : cache)))
  [ "$(($1 / 1024))" -le "${mark:-0}" ] || [ "$brief" -le "$memory" ] || memory=$brief
  mark=$(($1 / 1024)) memory=$((memory + swap / 1024))
}

read_v2() {
  read -r _ cpu <"$group/cpu.stat"
  cpu=$((cpu / 10000)) swap=0 high=0
  read -r high <"$group/memory.peak" # from Linux 5.19
  read -r swap <"$group/memory.swap.current"
  read -r all <"$group/memory.current"
  while read -r key n; do
    case $key in
    anon) memory=$n ;;
    shmem) memory=$(((memory + n) / 1024)) && break ;;
    esac
  done <"$group/memory.stat"
  count_memory "$high" "$all"
}

read_v1() {
  read -r cpu <"$times/cpuacct.usage"
  cpu=$((cpu / 10000000)) swap=0 memory=0
  read -r high <"$group/memory.max_usage_in_bytes"
  read -r all <"$group/memory.usage_in_bytes"
  while read -r key n; do
    case $key in
    total_rss | total_shmem) memory=$((memory + n / 1024)) ;;
    total_swap) swap=$n ;;
    total_pgpgin) break ;;
    esac
  done <"$group/memory.stat"
  count_memory "$high" "$all"
}

read_none() { cpu=0 memory=0; }

# Sets $spent to the CPU time of this shell's ended children.
read_child_time() {
  read -r stat </proc/self/stat
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  spent=$((${14} + ${15}))
}

# A container's file system is its neighbours' too, so only the workspace is counted.
# A large one puts off the next look, to keep to 0.3% of a core. That goes by CPU time, since on a
# busy machine even an empty one is slow.
weigh_v1() {
  read_child_time
  set -- "$spent" $(timeout 10 du -sxk "$workspace") 0
  read_child_time
  size=$2 spent=$((spent - $1))
  due=$((${due:-0} + (spent > 2 ? spent * 300 : 0)))
}
weigh_v2() { weigh_v1; }
weigh_none() { size=0; }

# Prints the cgroup's limits, where they are below what the host has.
group_limits() {
  if [ "$scope" = v2 ]; then
    read -r bytes <"$group/memory.max"
    read -r quota period <"$group/cpu.max"
  else
    bytes=$(sed -n 's/^hierarchical_memory_limit //p' "$group/memory.stat")
    read -r quota <"$quotas/cpu.cfs_quota_us"
    read -r period <"$quotas/cpu.cfs_period_us"
  fi
  read -r _ limit _ </proc/meminfo
  cpus=$(nproc)00
  [ "$bytes" -lt "$((limit * 1024))" ] && limit=$((bytes / 1024))
  [ "$quota" -gt 0 ] && [ "$((quota * 100 / period))" -lt "$cpus" ] && cpus=$((quota * 100 / period))
  echo "memory_limit=$limit cpu_limit=$cpus"
}

# A private engine may be in a sidecar, with a cgroup of its own. And cgroup v1 counts a kill only
# in the victim's group, which goes with its container.
ask_engine() {
  [ -n "$DOCKER_HOST" ] || [ "$scope" = v1 ] || return 0
  grep -qs 'HOSTLER_DOCKER=.\{0,1\}private' "$state/profile" || return 0
  read_clock
  if events=$(timeout 10 docker events --since "$(((now - time0) / 100 + 1))s" --until 0s \
    --filter type=container); then
    echo "engine_kills=$(echo "$events" | grep -c '^[^ ]* container oom ')"
    [ -n "$events" ] || return 0
  fi
  [ -z "$DOCKER_HOST" ] || echo partial=1
}

# Adds to $t/usage. A later word overrides an earlier one.
complete_usage() (
  [ -s "$t/usage" ] && load_meter || exit
  read -r usage <"$t/usage"
  words=$(
    [ ! -e "$t/shared" ] && [ "$scope" != none ] || echo shared=1
    case $scope in v?) group_limits && { [ -e "$t/shared" ] || ask_engine; } ;; esac
    [ "$scope" = machine ] || cat "$state/relay/usage.${workspace##*/}"
  )
  # shellcheck disable=SC2086
  echo $usage $words >"$t/usage"
)
