#!/bin/sh
# Runs $command on a new terminal of $size, and exits with its code. `shells.py` sets the variables.
# A shell cannot unlock a terminal by itself, so it takes whichever program the machine has for that.
# shellcheck disable=SC2154,SC2016

export TERM shell command size here="$PWD" own_shell="${SHELL:-$shell}"
printf '%s\n' '#!/bin/sh' \
  'tty >"$here/.tty"; stty $size; trap : INT QUIT' \
  'set -- "$here" "$command"; export SHELL="$own_shell"; unset here size command own_shell' \
  'eval "$2"; echo $? >"$1/.code"' \
  'sleep 0.2 2>/dev/null' >.inside # or telnetd would drop the last output
chmod +x .inside

if command -v script >/dev/null; then
  SHELL=/bin/sh script -q -c 'exec sh .inside' /dev/null
elif command -v python3 >/dev/null; then
  python3 -c 'import pty; pty.spawn(["sh", ".inside"])'
else
  # BusyBox's. With -i it opens no port. It begins with 15 bytes that are for a telnet client.
  telnetd -i -K -f /dev/null -l "$here/.inside" | { dd bs=1 count=15 >/dev/null 2>&1; cat; }
fi
read -r code <.code || code=1
exit "$code"
