# shellcheck shell=sh disable=SC2154
# Has Node load cache.cjs in each action. It follows listen.sh; `launch.py` sets the variables.
# The runner prefers .env to its environment.
setting() { { printf '%s\n' "$2"; sed -n "s/^$1=//p" .env; } | tail -n 1; }
escaped() { printf %s "$PWD/.hostler/$1" | sed 's/["\\$`]/\\&/g'; }

if [ -n "$cache_url" ] && printf %s "$preload" >.hostler/cache.cjs &&
    printf %s "$no_preload" >.hostler/no_preload.sh &&
    printf %s "$cache_url/runners/$cache_key/" >.hostler/cache_url; then
    own=$(setting NODE_OPTIONS "$NODE_OPTIONS")
    printf 'HOSTLER_OWN_NODE_OPTIONS=%s\nNODE_OPTIONS=%s --require "%s"\n' \
        "$own" "$own" "$(escaped cache.cjs)" >>.env
    [ -n "$(setting BASH_ENV "$BASH_ENV")" ] ||
        printf 'BASH_ENV=%s\n' "$(escaped no_preload.sh)" >>.env
fi
