#!/bin/sh
# How a trial machine calls the forges and hostler. `script.py` adds the calls.

# reach URL [FILE]: prints curl's exit code. It posts FILE, which the server must accept; without
# one, any answer will do.
reach() {
  if command -v curl >/dev/null; then
    curl -qs -o /dev/null --connect-timeout 5 -m 20 ${2:+-f --data-binary "@$2"} "$1"
    echo $?
  elif ! command -v wget >/dev/null; then
    echo 127
  else
    said=$(timeout 20 wget -O /dev/null ${2:+--post-file "$2"} "$1" 2>&1) && said=fine
    case $said in
    fine) echo 0 ;;
    *'server returned'* | *ERROR\ [45]*) if [ -n "$2" ]; then echo 22; else echo 0; fi ;;
    *'bad address'* | *'unable to resolve'*) echo 6 ;;
    *) echo 7 ;;
    esac
  fi
}

# try_forge NUMBER URL SCRIPT: reach it, and then start its runner.
try_forge() {
  reached=$(reach "$2") started=0
  mkdir "$1" && printf %s "$3" >"$1/trial" && true >"$1/log"
  if [ "$reached" = 0 ]; then
    (cd "$1" && HOSTLER_LOG=$PWD/log sh trial) >>"$1/log" 2>&1
    started=$?
  fi
  echo "hostler-trial forge $1 $reached $started $(tail -n 3 "$1/log" | tail -c 600 | tr '\n' ' ')"
}

# tell URL FILE PIN: like `reach`, but it trusts hostler as a guest does.
tell() {
  case $1 in http:*) reach "$1" "$2"; return ;; esac
  command -v curl >/dev/null || { echo 126; return; }
  curl -qsf -o /dev/null --connect-timeout 5 -m 20 -k --pinnedpubkey "$3" --data-binary "@$2" "$1"
  told=$?
  [ "$told" != 90 ] || told=$(reach "$1" "$2")
  if [ "$told" = 60 ]; then echo 90; else echo "$told"; fi
}

# report STATE URL PIN: as the machine halts, tell hostler what its tasks said, if there is a URL.
report() {
  echo "hostler-trial prepared $(cat "$1/tasks/p/exit" 2>/dev/null || echo 0)" | tee "$1/report"
  cat "$1"/tasks/*/output >>"$1/report"
  [ -z "$2" ] || echo "hostler-trial home $(tell "$2" "$1/report" "$3")"
}
