# shellcheck shell=sh disable=SC2154
# Follows choose.sh and the line that sets jit_config.
command -v bash >/dev/null || refuse "GitHub's runner needs bash, which this machine lacks"
choose "$PWD"

# The runner writes its identity beside its bin directory, so each needs a copy of its own.
if [ "$installed" = "$fetched" ] && [ "${fetched%/*}" = "$PWD" ]; then
    mv "$installed" runner || exit 1
else
    mkdir runner && installed=$(cd "$installed" && pwd) || exit 1
    for part in "$installed"/bin "$installed"/*.sh "$installed"/*.template \
        "$installed"/.env "$installed"/.path; do
        if [ -e "$part" ]; then cp -RH "$part" runner/ || refuse "cannot copy $part"; fi
    done
    chmod -R u+w runner
    ln -s "$installed/externals" runner/externals
fi
if [ -n "$fetched" ]; then
    # Stock images lack the ICU library, without which .NET refuses to start.
    icu=$(find /usr/lib /usr/lib64 -maxdepth 2 -name 'libicu*' 2>/dev/null) || :
    [ -n "$icu" ] || export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
fi
cd runner || exit 1

export ACTIONS_RUNNER_INPUT_JITCONFIG="$jit_config"
export ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=1
export RUNNER_ALLOW_RUNASROOT=1
export RUNNER_MANUALLY_TRAP_SIG=1 # or a signal would end run.sh and leave the listener

# run.sh is sourced, so that it is the main process and we still have the last word.
# shellcheck disable=SC2016
exec bash -c '
last_word() {
    if [ "$1" = 7 ] || grep -qs "is deprecated and cannot receive" "$HOSTLER_LOG"; then
        echo "hostler: this version of the runner has expired, so GitHub gives it no jobs;" \
            "update the image, or raise or remove runner_version"
    fi
}
trap "last_word \$?" EXIT
. ./run.sh' run.sh
