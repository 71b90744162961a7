# shellcheck shell=sh
# Undoes cache.sh, for a step that bash runs and for the `docker` command. Either may hand
# NODE_OPTIONS to a container or a user that cannot read the preload, and Node would not start.
case ${NODE_OPTIONS-} in *'/.hostler/cache.cjs"')
    NODE_OPTIONS=${HOSTLER_OWN_NODE_OPTIONS-}
    [ -n "$NODE_OPTIONS" ] || unset NODE_OPTIONS
    ;;
esac
case ${BASH_ENV-} in */.hostler/no_preload.sh) unset BASH_ENV ;; esac
