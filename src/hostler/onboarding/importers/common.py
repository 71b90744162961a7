"""Translations that several formats need."""

from hostler.core.spec import PoolSpec
from hostler.onboarding.config_builder import Key
from hostler.onboarding.importers.placeholders import FILL_IN
from hostler.onboarding.importers.result import Note, Result
from hostler.onboarding.importers.source import Source

LINUX_ONLY = "hostler's machines are Linux only"
DEFAULT_CAP = PoolSpec("").max_machines
ANY_CAP = 10_000  # stands in for one that is left to fill in
OWN_MONITORING = "hostler has its own logs and metrics"
AS_A_CA_FILE = "save it in a file, for the forge's `ca_file` and the pool's `ca_bundle`"
AS_USER_DATA = 'it may hold a secret; save it in a file, and set `user_data` to "file:PATH"'
AS_SETUP = 'it may hold a secret; save it in a file, and set the pool\'s `setup` to "file:PATH"'


def is_linux(source: Source, key: str) -> bool:
    if (system := (source.text(key) or "linux").lower()) not in ("linux", "windows", "osx"):
        raise source.error('must be "linux", "windows" or "osx"', key)
    return system == "linux"


def set_cap(result: Result, pool: Key, cap: int | None, origin: str) -> int:
    """Set the pool's cap. Return it, for the counts that must stay within it."""
    if origin in result.unresolved:
        result.put((*pool, "max_machines"), ANY_CAP, origin)
        return ANY_CAP
    if cap is None:
        result.guess((*pool, "max_machines"), DEFAULT_CAP, "a cap; the old settings had none")
    else:
        result.put((*pool, "max_machines"), cap, origin)
    return DEFAULT_CAP if cap is None else cap


def spares(result: Result, source: Source, key: str, room: int) -> int | None:
    """Read a count of idle runners, and lower it to `room` if it is more."""
    if (count := source.count(key)) is not None and count > room:
        result.change(source, key, f"lowered to {room}, which is all that the cap allows")
        return room
    return count


def minutes(source: Source, key: str) -> str | None:
    return f"{amount:g}m" if (amount := source.number(key)) else None


def need_callback_url(result: Result) -> None:
    if not result.builder.get("server", "url"):
        what = "how machines reach hostler, which reused machines must; set `listen` to match"
        result.guess(("server", "url"), f"https://{FILL_IN.lower()}.invalid", what)


def runner_group(result: Result, options: Key, source: Source, key: str) -> None:
    group = source.text(key) or ""
    chosen = None if group.lower() == "default" else group
    result.put((*options, "runner_group"), chosen, source.place(key))


def github_token(result: Result, forge: Key, scope: str) -> None:
    result.secret((*forge, "token"), "GITHUB_TOKEN", f"a token that manages the runners of {scope}")


def github_app(result: Result, forge: Key, source: Source, key: str) -> None:
    app_id = source.text(key)
    number = int(app_id) if app_id and app_id.isascii() and app_id.isdigit() else app_id
    result.put_or_guess(
        (*forge, "app_id"), number, FILL_IN, "the GitHub App's id", source.place(key)
    )
    app = f"App {app_id}" if result.builder.get(*forge, "app_id") == number else ".".join(forge)
    result.secret((*forge, "private_key"), "GITHUB_APP_KEY", f"the private key of {app}, as PEM")


def github_webhook(result: Result, forge: Key) -> None:
    result.builder.put((*forge, "mode"), "webhook")
    result.secret((*forge, "webhook_secret"), "GITHUB_WEBHOOK_SECRET", "the webhook's secret")
    result.to_do.append(Note(".".join(forge), f"point the webhook at hostler's /hooks/{forge[1]}"))


def garm_provider(result: Result, provider: Key, name: str) -> None:
    """Add a provider that runs one of GARM's programs, with guesses for its paths."""
    result.builder.put((*provider, "kind"), "garm")
    what = f"the path of GARM's provider program for {name}"
    result.guess((*provider, "executable"), f"garm-provider-{name}", what)
    result.guess((*provider, "config_file"), f"garm-provider-{name}.toml", "that program's config")
