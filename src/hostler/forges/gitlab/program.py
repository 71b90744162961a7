"""Shell that finds or fetches gitlab-runner on a machine."""

from shlex import quote

from hostler.forges.gitlab.config import GitLabConfig
from hostler.guest.scripts import fetched_ahead

_FETCH = r"""runner=$(command -v gitlab-runner || command -v %(ahead)s/gitlab-runner) || {
  case $(uname -sm) in
  'Linux x86_64') file=binaries/gitlab-runner-linux-amd64; digest=%(x64)s ;;
  'Linux aarch64') file=binaries/gitlab-runner-linux-arm64; digest=%(arm64)s ;;
  *) digest= ;;
  esac
  [ -n "$digest" ] || {
    echo "hostler: no digest for gitlab-runner on $(uname -sm); set runner_sha256 or runner" >&2
    exit 1
  }
  runner=$PWD/gitlab-runner
  hostler_fetch "$release/$file" "$digest" "$runner" && chmod 755 "$runner" || exit 1
}
"""
# Not wget, which may check no certificate.
_PUBLISHED_DIGEST = r"""published() {
  curl -qfsSL -m 60 --retry 2 "$release/release.sha256" |
    sed -n "s|^\([0-9a-f]\{64\}\)[[:space:]*./]*$file\$|\1|p"
}
"""


def fetch_ahead(config: GitLabConfig) -> str:
    """Return shell that leaves the program where `find` looks.

    If it is there, nothing is written.
    """
    directory = _directory(config)
    return (
        "" if config.runner else f"mkdir -p {directory} && cd {directory} || exit\n{find(config)}"
    )


def find(config: GitLabConfig) -> str:
    """Return shell that sets $runner, fetching the program if need be, or exits."""
    if config.runner:
        return f"runner={quote(config.runner)}\n"
    script = f"release={quote(f'{config.runner_mirror}/v{config.runner_version}')}\n"
    digests = dict.fromkeys(("x64", "arm64"), "" if config.runner_sha256 else "$(published)")
    digests.update(config.runner_sha256.items())
    fetch = _FETCH % {**digests, "ahead": _directory(config)}
    return script + ("" if config.runner_sha256 else _PUBLISHED_DIGEST) + fetch


def _directory(config: GitLabConfig) -> str:
    return fetched_ahead(config.runner_mirror, config.runner_version, str(config.runner_sha256))
