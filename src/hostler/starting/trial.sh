#!/bin/sh
# A trial machine calls each forge in "$@", then tells $home how that went.
# shellcheck disable=SC2154 # `trial.py` sets $home

# reach [-f] URL: prints curl's exit code. Without -f, any answer from a server will do.
reach() {
  if command -v curl >/dev/null; then
    curl -qs -o /dev/null --connect-timeout 5 -m 20 "$@"
    echo $?
  elif ! command -v wget >/dev/null; then
    echo 127
  else
    for url; do :; done
    said=$(timeout 20 wget -O /dev/null "$url" 2>&1) && said=fine
    case $1:$said in
    *:fine) echo 0 ;;
    -f:*'server returned'* | -f:*ERROR\ [45]*) echo 22 ;;
    *'server returned'* | *ERROR\ [45]*) echo 0 ;;
    *'bad address'* | *'unable to resolve'*) echo 6 ;;
    *) echo 7 ;;
    esac
  fi
}

report=r
for forge; do report=$report-$(reach "$forge"); done
[ -z "$home" ] || report=$report.$(reach -f "$home?report=$report")
echo "hostler-trial $report"
