# shellcheck shell=sh disable=SC2154
# Follows the lines that set jit_config, installed and downloads.
refuse() {
    echo "hostler: $*" >&2
    exit 1
}
command -v bash >/dev/null || refuse "GitHub's runner needs bash, which this machine lacks"

if [ -n "$installed" ]; then
    installed=${installed%/run.sh}
    [ -f "$installed/run.sh" ] || refuse "there is no $installed/run.sh; correct the key runner"
else
    for place in /home/runner /actions-runner /opt/actions-runner; do
        if [ -f "$place/run.sh" ]; then installed=$place && break; fi
    done
fi

# The runner writes its identity beside its bin directory, so each needs a copy of its own.
mkdir runner || exit 1
if [ -n "$installed" ]; then
    installed=$(cd "$installed" && pwd) || exit 1
    for part in "$installed"/bin "$installed"/*.sh "$installed"/*.template \
        "$installed"/.env "$installed"/.path; do
        if [ -e "$part" ]; then cp -RH "$part" runner/ || refuse "cannot copy $part"; fi
    done
    chmod -R u+w runner
    ln -s "$installed/externals" runner/externals
else
    case $(uname -s) in Darwin) platform=osx ;; *) platform=linux ;; esac
    case $(uname -m) in
        x86_64 | amd64) platform=$platform-x64 ;;
        aarch64 | arm64) platform=$platform-arm64 ;;
        arm*) platform=$platform-arm ;;
        *) platform=$platform-$(uname -m) ;;
    esac
    found=$(printf '%s\n' "$downloads" | sed -n "s/^$platform //p")
    [ -n "$found" ] || refuse "no runner is installed, and no digest is known for $platform;" \
        "set runner, or runner_version and runner_sha256"
    hostler_fetch "${found#* }" "${found%% *}" runner.tar.gz || exit 1
    tar -xzof runner.tar.gz -C runner || refuse "cannot unpack ${found#* }"
    rm -f runner.tar.gz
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
