#!/bin/sh
# Docker for jobs.
# shellcheck disable=SC2154

# put_json FILE MODE JSON: like `put`, but the file's other keys stay.
put_json() {
  json=$3
  if [ -s "$1" ] && [ "$json" != "$(cat "$1")" ]; then
    if has jq; then
      json=$(printf %s "$json" | jq -s '.[0] * .[1]' "$1" -)
    else
      json=$(printf %s "$json" | node -p 'const read = f => JSON.parse(fs.readFileSync(f)),
        old = read(process.argv[1]), add = read(0)
        JSON.stringify({...old, ...add, auths: add.auths && {...old.auths, ...add.auths}})' "$1")
    fi || fail "cannot add to $1: that takes jq or node, and valid JSON"
  fi
  printf %s "$json" | put "$1" "$2"
}

configure_client() {
  client=${DOCKER_CONFIG:-${HOME:-/root}/.docker}
  put_json "$client/config.json" 600 "$1"
  [ ! -s "$state/owner" ] || chown -h "$user" "$client" "$client/config.json"
}

# Tell runners the mode $1, and the names that the machine was given besides its own.
describe_engine() {
  for_tasks HOSTLER_DOCKER "$1"
  for_tasks HOSTLER_HOSTS "$(awk -v own="$(uname -n)" '{ sub(/#.*/, "") }
    $1 ~ /^[0-9.]+$/ && $1 !~ /^127\./ {
      for (n = 2; n <= NF; n++) if ($n != own && $n ~ /^[A-Za-z0-9_.-]+$/) printf "%s:%s ", $n, $1
    }' /etc/hosts)"
}

# No setting of Docker's adds a file to every container, so its command is wrapped.
wrap_client() {
  real=$(command -v docker) || return 0
  # shellcheck disable=SC2016
  printf '%s\n' '#!/bin/sh' '[ "$1" != container ] || case $2 in run | create) shift ;; esac' \
    'case $1 in run | create) verb=$1 && shift &&' \
    'set -- "$verb" -v "$HOSTLER_CA_BUNDLE:/etc/hostler/ca.pem:ro" '"$1"' "$@" ;; esac' \
    "exec '$real' \"\$@\"" | put "$machine/bin/docker" 755
  # shellcheck disable=SC2016
  echo 'export PATH="${HOSTLER_CA_BUNDLE%/*}/bin:$PATH"' >>"$state/profile"
}
