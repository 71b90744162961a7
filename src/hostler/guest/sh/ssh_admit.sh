#!/bin/sh
# Lets a lease's key in by SSH, and prints the user and the host keys. It runs in the lease's
# access directory, where it leaves ssh_enter.sh as `enter` and ssh_revoke.sh as `revoke`.
# shellcheck disable=SC2154 # `ssh_access.py` sets the variables

set -e
umask 077
mkdir -p ~/.ssh
exec 9>>~/.ssh/hostler.lock
flock 9
if ! grep -qsF "$key" ~/.ssh/authorized_keys; then
  printf %s "$revoke" >revoke
  printf %s "$enter" >enter
  printf '\n%scommand="exec sh %s" %s\n' "$limits" "'$PWD/enter'" "$key" >>~/.ssh/authorized_keys
fi
echo "user $(id -un)"
ssh-keyscan -p "$port" 127.0.0.1 2>/dev/null || cat /etc/ssh/ssh_host_*_key.pub
