# shellcheck shell=sh disable=SC2154
# Sets $installed to the runner to use. It follows the lines that set installed and downloads.
# `releases.py` describes the lines of $downloads.
refuse() {
    echo "hostler: $*" >&2
    exit 1
}
command -v hostler_warn >/dev/null || hostler_warn() { echo "hostler: warning: $*"; }

# Sets $expiry and $day for version $1.
look_up_expiry() {
    verdict=$(printf '%s\n' "$downloads" | awk -v ours="$1" '
        function rank(text, n) { split(text, n, "."); return (n[1] * 1e5 + n[2]) * 1e5 + n[3] }
        $1 == "version" && ours != "" && rank($2) <= rank(ours) { print $3, $4; exit }')
    expiry=${verdict% *} day=${verdict#* }
}

version_in() {
    sed -n 's|.*"Runner\.Listener/\([0-9.]*\)".*|\1|p' "$1/bin/Runner.Listener.deps.json" | head -n 1
} 2>/dev/null

# Sets $fetched to a release that was unpacked ahead, or else unpacks one under directory $1.
fetch_release() {
    case $(uname -m) in
        x86_64 | amd64) platform=linux-x64 ;;
        aarch64 | arm64) platform=linux-arm64 ;;
        arm*) platform=linux-arm ;;
        *) platform=linux-$(uname -m) ;;
    esac
    found=$(printf '%s\n' "$downloads" | sed -n "s/^$platform //p")
    if [ -z "$found" ]; then
        echo "hostler: no usable runner is installed, and no digest is known for $platform;" \
            "set runner, or runner_version and runner_sha256" >&2
        return 1
    fi
    fetched=${HOSTLER_RUNNERS:-/opt/hostler/runners}/${found%% *}
    [ ! -d "$fetched" ] || return 0
    fetched=$1/${found%% *}
    mkdir -p "$fetched.part" &&
        hostler_fetch "${found#* }" "${found%% *}" "$fetched.tar.gz" &&
        tar -xzof "$fetched.tar.gz" -C "$fetched.part" && rm "$fetched.tar.gz" &&
        chmod -R a+rX "$fetched.part" && mv "$fetched.part" "$fetched"
}

# choose DIRECTORY, for a download.
choose() {
    if [ -n "$installed" ]; then
        installed=${installed%/run.sh}
        [ -f "$installed/run.sh" ] || refuse "there is no $installed/run.sh; correct the key runner"
    else
        for place in /home/runner /actions-runner /opt/actions-runner; do
            if [ -f "$place/run.sh" ]; then installed=$place && break; fi
        done
    fi
    remedy="bake a newer one"
    if [ -z "$installed" ]; then
        fetch_release "$1" || exit 1
        installed=$fetched remedy="raise or remove runner_version"
    fi
    version=$(version_in "$installed")
    look_up_expiry "$version"
    case $expiry in
    ends) hostler_warn "GitHub gives runner $version no jobs after $day; $remedy" ;;
    older) hostler_warn "runner $version is not the current one, and will expire; $remedy" ;;
    ended)
        if [ "$installed" != "$fetched" ] && fetch_release "$1"; then
            hostler_warn "the image's runner $version ends by $day, so each machine now" \
                "fetches another; $remedy"
            installed=$fetched
        fi
        ;;
    esac
}
fetched=
