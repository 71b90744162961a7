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
