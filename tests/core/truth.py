"""A job with the quirks that the core's tests script."""

from dataclasses import dataclass
from functools import lru_cache

from hostler.core.reports import JobReport, JobState
from hostler.virtual import records

_report = lru_cache(4096)(JobReport)  # most polls repeat the last one's


@dataclass
class Job(records.Job):
    forge: str
    handle: str = ""
    conclusion: str = ""
    nameless: bool = False  # the forge never names its runner
    unobtainable: bool = False
    hidden: bool = False  # the token cannot see its repository: no list shows it, and 404
    only_in: str = ""  # the one pool whose runner group admits it
    repo: str = ""
    also_in: tuple = ()  # other forges whose scope holds it
    stale_until: float = 0.0  # until then the forge shows no sign that it has started

    @property
    def scopes(self):
        return self.forge, *self.also_in

    def report(self, state=None):
        state = state or self.state
        named = state is JobState.RUNNING or state is JobState.DONE
        runner = self.runner if named and not self.nameless else ""
        return _report(
            self.id, state, self.labels, runner, self.handle, run=self.run, name=self.id,
            conclusion=self.conclusion, repo=self.repo,
        )  # fmt: skip
