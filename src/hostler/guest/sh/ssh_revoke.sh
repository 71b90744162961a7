#!/bin/sh
# Removes a lease's SSH key, and ends its connections and whatever they started.
# shellcheck disable=SC2154

umask 077
rm -f enter
exec 9>>~/.ssh/hostler.lock
flock 9 || exit
if [ -e ~/.ssh/authorized_keys ]; then
  awk -v key="$key" 'NF && !index($0, key)' ~/.ssh/authorized_keys >~/.ssh/hostler.keys &&
    mv ~/.ssh/hostler.keys ~/.ssh/authorized_keys || exit
fi
# A pid alone may be another process's by now.
while read -r pid started; do
  [ "$(cut -d' ' -f22 "/proc/$pid/stat")" != "$started" ] || kill -9 "$pid"
done <sessions
for _ in 1 2 3 4 5; do
  found=$(grep -ls "$marker=" /proc/[0-9]*/environ | cut -d/ -f3)
  [ -n "$found" ] || exit 0
  # shellcheck disable=SC2086
  kill -9 $found
  sleep 0.2
done
exit 1
