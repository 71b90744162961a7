"""Builds a trial machine's script, and parses its report. It boots as a job's machine does."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.resources import files

from hostler.config import Setup
from hostler.errors import AdapterError
from hostler.guest import boot, scripts
from hostler.guest.baking import cleaning
from hostler.guest.bootstrap import preparation
from hostler.guest.launch import Launch
from hostler.guest.protocol import plain
from hostler.util.http_client import excerpt

MIN_BUILD_TIMEOUT = 1800.0  # for a machine that becomes an image, whatever `boot_timeout` is
_FORGE = re.compile(r"hostler-trial forge (\d{1,3}) (\d{1,3}) (\d{1,3}) ?(.*)")
_PREPARED = re.compile(r"hostler-trial prepared (\d{1,3})")
_CALLBACK = re.compile(r"hostler-trial home (\d{1,3})")
_WARNING = re.compile(r"hostler: warning: (.+)")
_OWN_LINES = re.compile(r"hostler-trial .*|hostler: step: .*|hostler: the \w+ exited with code \d+")
NO_ANSWER = "there is no answer, as when a firewall drops the call"
# By curl's exit code.
_CAUSES = {
    "5": "the proxy's name does not resolve",
    "6": "its name does not resolve",
    "7": "no connection can be made",
    "22": "something else answers there",
    "28": NO_ANSWER,
    "35": "the TLS handshake fails",
    "60": "its certificate is not trusted, for which the pool has `ca_bundle`",
    "90": "its certificate is not hostler's, and no CA that the machine trusts has signed it",
    "126": "the image has no curl, which https needs; wget needs `server.plain_http`",
    "127": "the image has neither curl nor wget",
}


@dataclass(slots=True)
class Outcome:
    """What a trial machine showed."""

    failure: str = ""  # why the machine got no further
    bootstrap_failed: bool = False  # the failure was in its bootstrap script
    callback_error: str = ""  # the cause, if it had a url to call and could not
    unreachable: dict[str, str] = field(default_factory=dict)  # the cause, by forge
    no_runner: dict[str, str] = field(default_factory=dict)  # the runner's last words, by forge
    warnings: tuple[str, ...] = ()  # from a bootstrap script that succeeded
    arrived_at: str = ""  # the address of ours that it called
    left_behind: str = ""  # the id of a machine that could not be deleted

    def problems(self) -> list[str]:
        """Return why the machine could not run a job, without advice."""
        found = [self.failure] if self.failure else []
        found += [f"it cannot call hostler: {self.callback_error}"] if self.callback_error else []
        found += [f"it cannot reach forge {name}: {why}" for name, why in self.unreachable.items()]
        return found + [f"the runner of {n} does not start: {s}" for n, s in self.no_runner.items()]


async def boot_script(
    setup: Setup,
    pool: str,
    provider: str,
    machine_id: str,
    callback: str,
    pin: str = "",
    for_image: bool = False,
) -> str:
    """Return the script. It reports on the console and, unless that is "", to `callback`.

    With `for_image`, the machine keeps the runner, and cleans itself before it halts.
    """
    functions = scripts.compact((files(__package__) / "trial.sh").read_text(encoding="utf-8"))
    calls = ""
    for number, name in enumerate(setup.config.pools[pool].forges):
        forge, runner = setup.forges[name], ""
        with suppress(AdapterError):  # the forge's own check says why
            runner = scripts.with_fetch(await forge.trial(forge.pools[pool]))
        url = forge.config.runner_url or forge.config.url
        calls += f"try_forge {number} {shlex.join((url, runner))}\n"
    report = f'{functions}report "$state" {shlex.join((callback, pin))}\n'
    power_off = setup.providers[provider].traits.halt_command
    profile = setup.machine_profile(pool, provider)
    if for_image:
        profile = replace(profile, boot_timeout=max(profile.boot_timeout, MIN_BUILD_TIMEOUT))
    halt = cleaning(profile, report, power_off) if for_image else report + power_off
    first = preparation(profile, setup.needs(pool), machine_id, baking=for_image)
    return boot.one_job(Launch(functions + calls, "true"), halt, first, profile)


def read_report(text: str, forges: Sequence[str], outcome: Outcome) -> bool:
    """Fill in the outcome. Return False if the text holds no report, as after an early failure."""
    if not (prepared := _PREPARED.search(text := plain(text))):
        return False
    if (callback := _CALLBACK.search(text)) and not outcome.arrived_at:
        # A call that went well and did not reach us reached someone else.
        outcome.callback_error = _cause("22" if callback[1] == "0" else callback[1])
    tried = {int(number): result for number, *result in _FORGE.findall(text)}
    if prepared[1] != "0" or tried.keys() != set(range(len(forges))):
        outcome.bootstrap_failed = prepared[1] != "0"
        said = excerpt(_OWN_LINES.sub("", text).strip()[-400:], 400)
        what = (
            "its preparation failed" if outcome.bootstrap_failed else "it could not start a runner"
        )
        outcome.failure = f"{what}: {said}"
        return True
    outcome.warnings = tuple(dict.fromkeys(_WARNING.findall(_OWN_LINES.sub("", text))))
    for number, (reached, started, said) in tried.items():
        if reached != "0":
            outcome.unreachable[forges[number]] = _cause(reached)
        elif started != "0":
            outcome.no_runner[forges[number]] = said.strip() or f"it exited with code {started}"
    return True


def _cause(code: str) -> str:
    return _CAUSES.get(code, f"curl fails with code {code}")
