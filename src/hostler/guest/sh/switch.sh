#!/bin/sh
# Has the guest run runners and commands as $user.
# shellcheck disable=SC2154

switch_user() {
  HOME=$(awk -F: -v name="$user" '$1 == name { print $6 }' /etc/passwd)
  for_tasks HOME "${HOME:=/tmp}"
  for_tasks USER "$user"
  for_tasks LOGNAME "$user"
  [ "$(id -u)" != "$(id -u "$user")" ] || return 0
  need_root "to run jobs as $user"
  # Both become the task. Most kinds of su would stay between it and the guest's signals.
  if setpriv --reuid 0 true 2>/dev/null; then
    shell="setpriv --reuid $(id -u "$user") --regid $(id -g "$user") --init-groups sh"
  elif su --help 2>&1 | grep -q BusyBox; then
    shell="su -m -s /bin/sh $user"
  else
    fail "this machine needs setpriv, from util-linux, to run jobs as $user"
  fi
  chmod 755 "$machine" "$machine/work"
  echo "owner=$user shell='$shell'" >"$state/owner"
}
