# shellcheck shell=sh disable=SC2154
# Starts the runner that start.sh made, and calls each of $addresses. Any answer will do.
version=$(bin/Runner.Listener --version 2>&1) || refuse "GitHub's runner does not start: $version"

reach() {
    if command -v curl >/dev/null; then
        curl -qsS -o /dev/null --connect-timeout 10 -m 20 "$1"
    else
        wget -nv -O /dev/null -T 20 -t 1 "$1"
        case $? in 0 | 6 | 8) ;; *) return 1 ;; esac # 6 and 8 are for a server's refusal
    fi
}

for address in $addresses; do
    said=$(reach "$address" 2>&1) || refuse "the runner needs $address, which does not answer: $said"
done
