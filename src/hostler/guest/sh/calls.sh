#!/bin/sh
# How a connected guest calls hostler.
#
# A TLS handshake costs hostler far more than a poll does. So one curl makes poll after poll on one
# connection. Before each it waits for a report in a FIFO, and after each it writes a line of result
# to another, which is the guest's descriptor 8. Only a poll that is cut short needs a new curl.
# shellcheck disable=SC2154,SC2034 # variables are shared with the other parts

# curl's time to connect includes the TLS handshake, which takes a busy machine many seconds.
become_curl() {
  exec curl -qfs --connect-timeout 20 -m 90 ${pinned_key:+-k --pinnedpubkey "$pinned_key"} \
    -H Expect: "$@"
}

# send ROUTE FILE: become the client that posts FILE and leaves the answer in FILE.reply. The key is
# in the body because wget takes headers only as arguments, which every process can read.
send() {
  rm -f "$2.reply"
  ! command -v curl >/dev/null || become_curl -S --data-binary "@$2" "$url/$1" >"$2.reply"
  exec timeout 90 wget -q -O - --post-file "$2" "$url/$1" >"$2.reply"
} 2>"$2.error"

# Sets $answer from a reply's first line, unless a proxy or a portal wrote that.
answered() { read -r sender answer <"$1.reply" && [ "$sender" = '#hostler' ]; }

# Whether the process with stamp $1 still runs.
still_runs() { [ -n "$1" ] && identify "${1%% *}" && [ "$stamped" = "$1" ]; }

# curl goes first, or it could send half a report as a whole one. A process that has no stamp, after
# a signal or from a killed guest, may wait to open a FIFO. It ends once they are opened and removed.
disconnect() {
  for each in "$curl" "$writer"; do
    still_runs "$each" && kill -9 "${each%% *}" && wait "${each%% *}"
  done
  curl='' writer=''
  exec 8<&-
  rm -rf "$connection" 8<>"$connection/reports" 9<>"$connection/results"
} 2>/dev/null

# The range repeats the request, and is never sent.
connect() {
  disconnect
  mkdir "$connection" && mkfifo "$connection/reports" "$connection/results" || return
  (
    cd "$connection" && become_curl -N -X POST -T reports -o reply \
      -w '%{stderr}curl: (%{exitcode}) %{errormsg}\n' "$url/poll#[1-999999999]"
  ) >/dev/null 2>"$connection/results" &
  identify $! && curl=$stamped && command exec 8<"$connection/results" && return
  disconnect
  return 1
} 2>/dev/null

take_result() {
  read -r result <&8
  printf '%s\n' "$result" >"$poll.error"
  [ "${result%%)*}" = 'curl: (0' ] && exec mv "$connection/reply" "$poll.reply"
}

poll_on_connection() {
  jobs >/dev/null 2>&1 # or the shell would remember each poll's writer for good
  still_runs "$curl" || connect || return
  [ -z "$woke" ] || return
  cat "$poll" >"$connection/reports" &
  ! identify $! || writer=$stamped
  interruptibly take_result && return
  disconnect
  # curl before 7.75 cannot report a result.
  ! grep -qs write-out "$poll.error" || keeps_connection=
  return 1
}

# Post the report in $poll, and leave the answer in $poll.reply. A report from a FIFO is chunked,
# which a proxy may refuse, so some retries go as a request of their own.
send_report() {
  if [ -n "$keeps_connection" ] && [ "$((failures % 4))" != 1 ]; then
    poll_on_connection
  else
    interruptibly send poll "$poll"
  fi
}

poll=$state/poll connection=$state/connection curl='' writer=''
keeps_connection=$(command -v curl)
