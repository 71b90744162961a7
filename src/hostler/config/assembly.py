"""Builds the adapters that a config names, and the spec that the core sees. Does no I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import inf

from hostler.adapters import PLAIN_IMAGE, Installation, PoolView
from hostler.caching.protocol import credential, key_of
from hostler.config import digests, fences, job_links
from hostler.config.models import Config, PoolConfig, RuleConfig, SourceConfig, WarmConfig
from hostler.config.values import zone_named
from hostler.core import job_messages
from hostler.core.reports import RunnerRef
from hostler.core.schedules import CronTimetable, Period, Schedule
from hostler.core.shapes import MENU, subpool_name
from hostler.core.sizes import GB
from hostler.core.spec import (
    AGENTLESS_CONFIRMATION,
    ForgeSpec,
    Labels,
    PoolSpec,
    ProviderSpec,
    Rate,
    Source,
    Spec,
    WarmRule,
    WarmSpec,
)
from hostler.forges.port import AnyForge
from hostler.guest import boot
from hostler.guest.launch import Launch, Needs
from hostler.guest.machine_profile import SHARED_ENGINE, MachineProfile
from hostler.guest.scripts import exports
from hostler.providers.clouds import without_login
from hostler.providers.port import AnyProvider
from hostler.settings import Settings


@dataclass(frozen=True, slots=True)
class Setup:
    """A config, with the adapters and the spec that were built from it."""

    config: Config
    spec: Spec
    forges: dict[str, AnyForge]
    providers: dict[str, AnyProvider]
    callback_urls: dict[str, str | None]  # by provider; None where its machines are agentless

    def machine_profile(self, pool: str, provider: str) -> MachineProfile:
        """Return the pool's profile on a provider, or an empty one if either was removed."""
        if pool not in self.config.pools or provider not in self.providers:
            return MachineProfile()
        return self.config.pools[pool].machine_profile(self.providers[provider].traits)

    def launch(self, forge: str, runner: RunnerRef, provider: str) -> Launch:
        """Return how to start the runner on that provider, with its pool's secrets and cache."""
        adapter, pool = self.forges[forge], self.config.pools.get(runner.pool)
        launch = adapter.launch(replace(runner, link=self.job_link(forge, runner.name)))
        if pool and (url := self.config.cache_url(runner.pool, forge, provider)):
            key = key_of(adapter.installation.secret, pool.cache)
            launch = launch.with_cache(url, credential(key, runner.name))
        return with_secrets(launch, pool)

    def job_link(self, forge: str, runner: str) -> str:
        """Return the URL of the page of a runner's job, or "" if no browser could reach that."""
        origin = job_links.origin(self.config.server, self.config.forges[forge].url)
        path = job_links.path(self.forges[forge].installation.secret, runner)
        return origin and f"{origin}{path}"

    def with_job_link(self, text: str, forge: str, runner: str) -> str:
        """Return a sentence for the log of a runner's job, followed by the link to its page."""
        return text and f"{text} {job_messages.link_line(self.job_link(forge, runner))}".rstrip()

    def needs(self, pool: str) -> list[Needs]:
        return needs_of(pool, self.forges.values())

    def downloads(self, pool: str) -> str:
        table = self.config.pools.get(pool)
        return boot.downloads(self.needs(pool), table.network) if table else ""


def with_secrets(launch: Launch, pool: PoolConfig | None) -> Launch:
    """Add the pool's secrets to a launch. They come with a runner, so an idle machine has none."""
    if pool is None:
        return launch
    secrets = pool.secret_env
    launch = replace(launch, script=exports(secrets) + launch.script)
    return launch.hiding((*secrets.values(), *pool.network.secrets))


def assemble(config: Config, installation: Installation) -> Setup:
    forges = {name: make_forge(config, name, installation) for name in config.forges}
    providers = {name: make_provider(config, name, installation) for name in config.providers}
    spec = Spec(
        forges={name: _forge_spec(forge) for name, forge in forges.items()},
        providers={
            name: _provider_spec(provider, config.callback_url(name))
            for name, provider in providers.items()
        },
        pools={
            name: _pool_spec(config, name, forges, installation.secret) for name in config.pools
        },
        name=config.server.name,
        forge_sites={
            name: {"kind": forge.kind, "url": forge.url, "scope": forge.scope.lower()}
            for name, forge in config.forges.items()
        },
    )
    return Setup(config, spec, forges, providers, {n: config.callback_url(n) for n in providers})


def make_forge(config: Config, name: str, installation: Installation) -> AnyForge:
    pools = {
        n: replace(
            _view(n, p, p.forge[name]),
            image=_image_for_jobs(config, p),
            env=p.env | p.secret_env,
            repos=p.only_repos,
            has_cache=(n, name) in config.cache_users,
            fenced=fences.needs_fence(p, config.forges[name]),
        )
        for n, p in config.pools.items()
        if name in p.forge
    }
    forge = config.forge_types[name](name, config.forges[name], installation, pools)
    menus = {
        _menu_name(n, label): replace(view, name=_menu_name(n, label), labels=(label,), menu_of=n)
        for n, view in pools.items()
        for label in config.pools[n].menu_labels
    }
    if menus and forge.traits.advertises:
        return config.forge_types[name](name, config.forges[name], installation, pools | menus)
    return forge


def _menu_name(pool: str, label: str) -> str:
    return subpool_name(pool, label + MENU)


def _menu_offers(
    name: str, pool: PoolConfig, forges: list[AnyForge]
) -> dict[str, dict[str, Labels]]:
    """Return the labels under which each shape of the menu is declared, by forge."""
    declaring = [forge for forge in forges if forge.traits.advertises]
    return {
        label: {f.name: f.offer(f.pools[_menu_name(name, label)]) for f in declaring}
        for label in (pool.menu_labels if declaring else ())
    }


def _image_for_jobs(config: Config, pool: PoolConfig) -> str | None:
    """Return the image for job containers: the pool's or, failing that, its provider's."""
    providers = map(config.providers.get, pool.provider_names)
    images = (getattr(each, "image", None) for each in providers if pool.docker == "runner")
    return pool.image or next(filter(None, images), None)


def make_provider(config: Config, name: str, installation: Installation) -> AnyProvider:
    pools = {}
    for pool_name, pool in config.pools.items():
        if name in pool.provider:
            view = _view(pool_name, pool, pool.provider[name])
            pools[pool_name] = replace(
                view,
                usual_image=_usual_image(config, pool),
                needs_root=pool.needs_root,
                must_reach=(
                    *_must_reach(config, pool, name),
                    *filter(None, [config.cache_urls.get((pool_name, name))]),
                ),
                base_dir=config.base_dir,
            )
    return config.provider_types[name](name, config.providers[name], installation, pools)


def _must_reach(config: Config, pool: PoolConfig, provider: str) -> tuple[str, ...]:
    urls = [config.callback_url(provider), without_login(pool.network.proxy)]
    urls += [pool.registry_mirror, pool.recipe_mirror]
    for forge in filter(None, map(config.forges.get, pool.forges)):
        urls += [forge.runner_url, forge.url, getattr(forge, "runner_mirror", None)]
    return tuple(filter(None, urls))


def _usual_image(config: Config, pool: PoolConfig) -> str:
    """Return the default image. GitHub's comes last, as it lacks the Node that others need."""
    usuals = [config.forge_types[name].usual for name in pool.forges if name in config.forge_types]
    images = [usual.image for usual in sorted(usuals, key=lambda usual: not usual.isolates_jobs)]
    return next(filter(None, images), PLAIN_IMAGE)


def needs_of(pool: str, forges: Iterable[AnyForge]) -> list[Needs]:
    return [forge.needs(forge.pools[pool]) for forge in forges if pool in forge.pools]


def _view(name: str, pool: PoolConfig, options: Settings) -> PoolView:
    """Return what an adapter may know about a pool."""
    max_runners = pool.max_machines * pool.slots_per_machine
    view = PoolView(name, pool.labels, pool.image, pool.size, max_runners, options)
    return replace(
        view,
        max_machines=pool.max_machines,
        docker=pool.docker,
        env=pool.env,
        network=pool.network,
        max_job_time=pool.lease_time_limit,
        shape_keys=pool.shapes.allowed_keys if pool.shapes else (),
        shape_images=tuple(pool.shapes.image.values()) if pool.shapes else (),
    )


def _forge_spec(forge: AnyForge) -> ForgeSpec:
    config, traits = forge.config, forge.traits
    return ForgeSpec(
        name=forge.name,
        poll=config.poll,
        quick_poll=inf if "poll" in config.model_fields_set else traits.quick_poll,
        settle=traits.settle if config.settle is None else config.settle,
        sweep_interval=traits.sweep_interval,
        recheck_after=traits.recheck_after,
        max_runners=config.max_runners,
        reruns=config.reruns,
        allow=config.allow,
        deny=config.deny,
        served_elsewhere=config.served_elsewhere,
        server=f"{config.kind} {config.url}",
        max_per_owner=config.max_per_owner,
        max_per_repo=config.max_per_repo,
        exit_allowance=traits.exit_allowance,
        notice_allowance=traits.notice_allowance,
        deaf_after=traits.deaf_after,
        may_lose_jobs=traits.may_lose_jobs,
        cordon_deletes=traits.cordon_deletes,
        closes_when_busy=traits.closes_when_busy,
        advertises=traits.advertises,
        digest=digests.of_table(config, forge.installation.secret),
    )


def _provider_spec(provider: AnyProvider, callback_url: str | None) -> ProviderSpec:
    config, traits = provider.config, provider.traits
    return ProviderSpec(
        name=provider.name,
        max_machines=config.max_machines,
        horizon=traits.horizon,
        reads_lag=traits.reads_lag,
        digest=digests.of_table([config, callback_url], provider.installation.secret),
        list_interval=config.poll or traits.list_interval,
        can_suspend=traits.can_suspend,
        billing_period=traits.billing_period,
        can_rebuild=traits.can_rebuild,
        create_rate=traits.create_rate,
        site={"kind": config.kind} | ({"site": traits.site} if traits.site else {}),
        moved_from=config.moved_from,
        max_cpus=config.max_cpus,
        max_ram=config.max_memory and config.max_memory / GB,
        shape_keys=traits.shape_keys,
    )


def _pool_spec(config: Config, name: str, forges: Mapping[str, AnyForge], key: bytes) -> PoolSpec:
    pool = config.pools[name]
    calls_home = config.callback_url(pool.provider_names[0]) is not None
    confirmation = pool.idle_confirmation
    if confirmation is None:
        confirmation = PoolSpec(name).idle_confirmation if calls_home else AGENTLESS_CONFIRMATION
    burst = pool.create_burst or max(pool.max_machines, 1)
    return PoolSpec(
        name=name,
        sources=tuple(_source(config, pool, source, key) for source in pool.providers),
        offers={forge: forges[forge].offer(forges[forge].pools[name]) for forge in pool.forges},
        max_machines=pool.max_machines,
        slots=pool.slots,
        max_uses=pool.uses,
        calls_home=calls_home,
        strategy=pool.strategy,
        warm=_warm_spec(pool.warm),
        grace=pool.grace,
        idle_confirmation=confirmation,
        agentless_confirmation=max(confirmation, AGENTLESS_CONFIRMATION)
        if calls_home
        else confirmation,
        max_job_time=pool.max_job_time or PoolSpec(name).max_job_time,
        own_timeouts=pool.max_job_time is None,
        boot_timeout=pool.boot_timeout,
        max_age=(pool.max_age or inf) if calls_home else pool.one_job_max_age,
        daily_budget=inf if pool.daily_budget is None else pool.daily_budget,
        create_rate=Rate(pool.create_rate, burst) if pool.create_rate else None,
        acquire_timeout=pool.acquire_timeout,
        failure_threshold=pool.failure_threshold,
        heartbeat=pool.heartbeat,
        reservation_throttling=pool.reservation_throttling,
        delete_on_shutdown=pool.delete_on_shutdown,
        keep_failed=pool.keep_failed,
        max_kept=pool.max_kept,
        fenced=frozenset(forge for forge in pool.forges if fences.is_fenced(pool, forges[forge])),
        repos=pool.only_repos,
        shapes=pool.shapes.rules() if pool.shapes else None,
        labels=tuple(label.partition(":")[0] for label in pool.labels),
        menu_offers=_menu_offers(name, pool, [forges[forge] for forge in pool.forges]),
        grow_on_oom=pool.grow_on_oom,
        shares_engine=pool.docker in SHARED_ENGINE,
        digest=digests.of_table(pool, key),
        dedicates=any(fences.dedicates(pool, forges[forge]) for forge in pool.forges),
    )


def _source(config: Config, pool: PoolConfig, source: SourceConfig, key: bytes) -> Source:
    provider = config.providers[source.provider]
    price = provider.price if pool.price is None else pool.price
    is_stated = pool.price is not None or "price" in provider.model_fields_set
    return Source(
        provider=source.provider,
        weight=source.weight,
        price=price,
        template=digests.template(config, pool, source.provider, key),
        guard=digests.guard(config, pool, key),
        cpu_price=provider.cpu_price,
        ram_price=provider.ram_price,
        # An unset price is unknown, not free.
        free=is_stated and not (price or provider.cpu_price or provider.ram_price),
    )


def _rule(rule: RuleConfig, name: str = WarmRule().name) -> WarmRule:
    return WarmRule(name=name, **{key: getattr(rule, key) for key in RuleConfig.model_fields})


def _warm_spec(warm: WarmConfig) -> WarmSpec:
    schedules = [
        Schedule(
            periods=tuple(map(Period.parse, entry.periods)),
            zone=zone_named(entry.timezone),
            rule=_rule(entry, name=f"schedule {number}"),
        )
        for number, entry in enumerate(warm.schedule, start=1)
    ]
    timetable = CronTimetable(schedules) if schedules else None
    return WarmSpec(
        _rule(warm),
        timetable,
        warm.listening,
        warm.min_suspended,
        warm.wait_cost,
        warm.run_weight,
        warm.next_stage,
    )
