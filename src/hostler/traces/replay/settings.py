"""One warm setting to try, both as the core takes it and as a user would write it."""

from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

from hostler.core.schedules import CronTimetable, Period, Schedule
from hostler.core.spec import WarmRule, WarmSpec

POLICIES = ("wait_cost", "fixed", "scheduled", "gitlab")
DAYS = {5: "mon-fri", 6: "mon-sat", 7: "*"}


@dataclass(frozen=True, slots=True)
class Window:
    """The same hours, in UTC, on each of the week's first `days` days."""

    start: int
    hours: int
    days: int
    min_idle: int

    @property
    def period(self) -> str:
        return f"* {self.start}-{(self.start + self.hours - 1) % 24} * * {DAYS[self.days]}"


@dataclass(frozen=True, slots=True)
class Setting:
    policy: str
    rule: WarmRule = WarmRule()
    window: Window | None = None
    wait_cost: float = 0.0

    def over(self, warm: WarmSpec) -> WarmSpec:
        """Put this setting in place of a warm spec's rule, schedules and `wait_cost`."""
        timetable = None
        if window := self.window:
            rule = WarmRule(window.min_idle, self.rule.idle_time, name="schedule 1")
            periods = (Period.parse(window.period),)
            timetable = CronTimetable([Schedule(periods, ZoneInfo("UTC"), rule)])
        return replace(warm, rule=self.rule, timetable=timetable, wait_cost=self.wait_cost)

    def keys(self) -> list[str]:
        rule, usual = self.rule, WarmRule()
        if self.wait_cost:
            return [f"wait_cost = {self.wait_cost:g}"]
        keys = [f"min_idle = {rule.min_idle}"]
        if rule.scale_factor:
            keys.append(f"scale_factor = {rule.scale_factor:g}")
            keys.append(f"scale_factor_limit = {rule.scale_factor_limit}")
        if rule.idle_time != usual.idle_time:
            keys.append(f'idle_time = "{rule.idle_time:g}s"')
        return keys

    @property
    def label(self) -> str:
        label = ", ".join(self.keys()).replace('"', "")
        if window := self.window:
            days = "daily" if window.days == 7 else DAYS[window.days]
            end = (window.start + window.hours) % 24
            label += f"; {window.min_idle} from {window.start}:00 to {end}:00 UTC, {days}"
        return label

    def config(self, pool: str | None, warm: WarmSpec) -> str:
        """Return the lines for a config. With no pool's name, they go inside the pool's own table.

        A header with a guessed name would make a new pool.
        """
        keys = self.keys() + ["listening = true"] * warm.listening
        keys += [f"min_suspended = {warm.min_suspended}"] * bool(warm.min_suspended)
        keys += [f"next_stage = {warm.next_stage}"] * bool(warm.next_stage)
        if self.wait_cost and warm.run_weight != WarmSpec().run_weight:
            keys.append(f"run_weight = {warm.run_weight:g}")
        entry = []
        if window := self.window:
            entry = [f'periods = ["{window.period}"]', 'timezone = "UTC"']
            entry.append(f"min_idle = {window.min_idle}")
        if pool is None:
            keys += [f"schedule = [{{ {', '.join(entry)} }}]"] * bool(entry)
            lines = [
                "# In your pool's table, in place of its `warm`:",
                *(f"warm.{k}" for k in keys),
            ]
        else:
            table = f'pools."{pool}".warm' if "." in pool else f"pools.{pool}.warm"
            lines = ["# In place of the pool's `warm`, if it has one:", f"[{table}]", *keys]
            lines += ["", f"[[{table}.schedule]]", *entry] * bool(entry)
        return "\n".join(lines) + "\n"
