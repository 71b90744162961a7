"""Boots containers to find the narrowest settings under which they reach hostler and the forge."""

import socket
from copy import deepcopy
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from hostler.config import Config
from hostler.config.adapter_checks import trial_installation
from hostler.config.assembly import make_provider
from hostler.errors import AdapterError, Misconfigured, Unavailable
from hostler.onboarding.config_builder import ConfigBuilder
from hostler.onboarding.options import POOL, PROVIDER
from hostler.onboarding.trial.adapter_check import finding
from hostler.onboarding.trial.callback import own_callback
from hostler.providers.docker.config import DockerConfig
from hostler.providers.docker.container import HOST_ALIAS
from hostler.providers.docker.engine import Engine
from hostler.server.auth.access import listen_url
from hostler.server.http.listeners import PortInUse
from hostler.trials.machine import Say, try_machine
from hostler.trials.script import NO_ANSWER, Outcome
from hostler.util.addresses import is_loopback

EVERYWHERE = "0.0.0.0"
BOX = ("providers", PROVIDER)


class BootstrapFailed(Misconfigured):
    """The trial container's bootstrap script failed."""


class NeedsHostNetwork(Misconfigured):
    """Machines are set to share the host's network, which jobs' own containers cannot."""


async def find_engine(host: str | None) -> str:
    """Return "Docker" or "Podman". Raise if no engine answers."""
    engine = Engine(host)
    try:
        return "Podman" if await engine.is_podman() else "Docker"
    except AdapterError as error:
        raise Unavailable(
            f"{error}\nPodman answers only after `systemctl --user enable --now podman.socket`.\n"
            "`--provider local` runs jobs as plain processes of this user, with no isolation."
        ) from None
    finally:
        await engine.close()


def chosen_address(listen: object) -> str | None:
    """Return the address that the user asked to listen on, or None if it is only a port."""
    return None if listen is None or str(listen).strip().isdecimal() else str(listen)


def assume_bridge(builder: ConfigBuilder, config: Config, listen: str | None) -> None:
    """Set the addresses that work on most hosts, where containers are on a bridge."""
    port = config.server.port
    builder.put(("server", "listen"), listen or f"{EVERYWHERE}:{port}", "where containers can call")
    builder.put(("server", "url"), listen_url(config.server, HOST_ALIAS), "how they reach hostler")
    for name, forge in config.forges.items():
        parts = urlsplit(forge.url)
        if is_loopback(parts.hostname or "") and not forge.runner_url and forge.kind != "github":
            alias = parts._replace(netloc=HOST_ALIAS + (f":{parts.port}" if parts.port else ""))
            builder.put(("forges", name, "runner_url"), alias.geturl(), "how they reach the forge")


def firewall_hints(config: Config, provider: str, outcome: Outcome) -> list[str]:
    """Return advice if a firewall seems to drop calls from machines' own bridges."""
    box = config.providers[provider]
    has_own_bridges = isinstance(box, DockerConfig) and box.network is None
    if not (
        has_own_bridges and NO_ANSWER in (outcome.callback_error, *outcome.unreachable.values())
    ):
        return []
    return [
        "each machine has a bridge of its own, so this host's firewall must admit them all; "
        "on Docker, repeat its rule for `docker0` for the interfaces `hostler+`"
    ]


class NetworkProbe:
    """Tries network settings with trial containers. `listen` is the user's choice, if any."""

    def __init__(
        self,
        base_dir: Path,
        source: str,
        listen: str | None,
        say: Say,
        job_containers: bool = False,
    ) -> None:
        self._job_containers = job_containers
        self._base_dir = base_dir
        self._source = source
        self._listen = listen
        self._say = say

    async def settle(self, builder: ConfigBuilder) -> ConfigBuilder:
        """Return the config with network settings that a trial container has proven."""
        config = builder.config(self._base_dir, self._source)
        engine = await find_engine(getattr(config.providers[PROVIDER], "host", None))
        pool = make_provider(config, PROVIDER, trial_installation(config)).pools[POOL]
        self._say(f"trying a {engine} container of {pool.image or pool.usual_image}")
        if builder.get("server", "url") or builder.get(*BOX, "url") is not None:
            return await self._proven(builder)
        if builder.get(*BOX, "network") == "host":
            if self._job_containers:
                raise NeedsHostNetwork("machines are on this host's network")
            return await self._proven(self._on_host_network(builder, config))
        bridged = deepcopy(builder)
        assume_bridge(bridged, config, self._listen)
        outcome = await self._try(bridged)
        forges = [config.forges[name] for name in outcome.unreachable]
        urls = [urlsplit(forge.runner_url or forge.url) for forge in forges]
        if on_loopback := [url for url in urls if is_loopback(url.hostname or "")]:
            outcome = await self._through_the_host(bridged, on_loopback, outcome)
        _raise_unless_usable(outcome, config)
        if outcome.callback_error:
            self._say(
                f"containers cannot call hostler ({outcome.callback_error}), so each "
                "boots with its one job; for warm machines, let them reach port "
                f"{config.server.port}",
                warning=True,
            )
            del bridged.tables["server"]["url"]
            bridged.put(("server", "listen"), config.server.listen, "containers cannot call here")
        elif not self._listen and _lasts(outcome.arrived_at, engine):
            address = f"{outcome.arrived_at}:{config.server.port}"
            bridged.put(("server", "listen"), address, "where containers' calls arrive")
        elif not self._listen:
            self._say(
                f"port {config.server.port} is open on every address of this host, so "
                "that containers can call it; --listen narrows that",
                warning=True,
            )
        return bridged

    async def _through_the_host(
        self, builder: ConfigBuilder, urls: list[SplitResult], first: Outcome
    ) -> Outcome:
        """Relay only the forge's loopback port. The host's network would expose every port."""
        ports = {url.port or (443 if url.scheme == "https" else 80) for url in urls}
        ports.update(builder.get(*BOX, "host_ports") or ())
        builder.put((*BOX, "host_ports"), sorted(ports), "the forge listens only on loopback")
        outcome = await self._try(builder)
        if outcome.failure or outcome.unreachable:
            raise Misconfigured(
                "a container cannot reach the forge on this host's loopback: "
                f"{next(iter(first.unreachable.values()))}; have the forge listen on another "
                f"address too, or add --set providers.{PROVIDER}.network=host, by which jobs "
                "reach whatever listens on this host"
            )
        self._say("the forge answers only on this host's loopback, so hostler relays its port")
        return outcome

    def _on_host_network(self, builder: ConfigBuilder, config: Config) -> ConfigBuilder:
        builder.put(("server", "url"), listen_url(config.server), "how machines reach hostler")
        builder.put((*BOX, "network"), "host", "jobs can reach this host's loopback")
        return builder

    async def _proven(self, builder: ConfigBuilder) -> ConfigBuilder:
        config, outcome = builder.config(self._base_dir, self._source), await self._try(builder)
        _raise_unless_usable(outcome, config)
        if outcome.callback_error:
            url = config.callback_url(PROVIDER)
            raise Misconfigured(f"a container cannot call {url}: {outcome.callback_error}")
        return builder

    async def _try(self, builder: ConfigBuilder) -> Outcome:
        config = builder.config(self._base_dir, self._source)
        try:
            async with own_callback(config.server) as callback:
                outcome = await try_machine(config, POOL, PROVIDER, callback, self._say)
        except PortInUse:
            raise Misconfigured(
                f"cannot listen on {config.server.listen}: the port is in use; "
                "is hostler running already? --listen chooses another address"
            ) from None
        warnings = () if outcome.unreachable else outcome.warnings
        for warning in (*warnings, *firewall_hints(config, PROVIDER, outcome)):
            self._say(warning, warning=True)
        return outcome


def _raise_unless_usable(outcome: Outcome, config: Config) -> None:
    if outcome.failure:
        failure = finding(config, PROVIDER, outcome.failure).problem
        kind = BootstrapFailed if outcome.bootstrap_failed else Misconfigured
        raise kind(f"a trial container failed: {failure}")
    for said in outcome.no_runner.values():
        said = str(finding(config, PROVIDER, said).problem)
        raise Misconfigured(f"the runner does not start in a trial container: {said}")
    for name, cause in outcome.unreachable.items():
        raise Misconfigured(
            f"a container cannot reach {config.forges[name].url}: {cause}; fix the engine's "
            f"network, or add --set forges.{name}.runner_url=URL or --set "
            f"providers.{PROVIDER}.network=host"
        )


def _lasts(address: str, engine: str) -> bool:
    """Whether we can listen on this address alone. Podman removes its bridge when it is unused."""
    if engine == "Podman" and not is_loopback(address):
        return False
    try:
        socket.create_server((address, 0)).close()
    except OSError:
        return False
    return True
