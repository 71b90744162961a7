# shellcheck shell=sh disable=SC2154
# Becomes the runner's own cache server. It follows the lines that set $runner, $secret_key
# and $more_keys.

# Forgejo's has no size limit, nor have Gitea's older ones. Both keep an entry in one file, and
# answer with a miss when that is gone. The files that were read last stay.
trim() {
  find "$@" -type f -exec stat -c '%X %s %n' {} + | sort -rn |
    awk -v room="$CACHE_LIMIT" '{ if ($2 > room + 0) print $3; else room -= $2 }' | xargs rm -f
}
while :; do
  trim "$CACHE_DIR"/cache/[0-9a-f][0-9a-f]
  trim "$CACHE_DIR"/cache/tmp # uploads under way
  sleep 10
done 2>/dev/null &

umask 077
printf "cache:\n  dir: '%s'\n  host: '%s'\n  port: %s\n  %s: '%s'\n%s" \
  "$CACHE_DIR" "$CACHE_HOST" "$CACHE_PORT" "$secret_key" "$CACHE_SECRET" "$more_keys" >config.yaml
exec "$runner" cache-server --config config.yaml
