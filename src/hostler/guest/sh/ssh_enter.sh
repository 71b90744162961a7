#!/bin/sh
# Begins each SSH session of a lease. It marks the session, so that ssh_revoke.sh can end it.
# shellcheck disable=SC2154

cut -d' ' -f1,22 "/proc/$PPID/stat" >>"${0%/*}/sessions" || exit
export "$marker=1"
case $SSH_ORIGINAL_COMMAND in
'') exec "${SHELL:-sh}" -l ;;
internal-sftp*) PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh exec sftp-server ;;
*) exec "${SHELL:-sh}" -c "$SSH_ORIGINAL_COMMAND" ;;
esac
