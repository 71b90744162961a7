"""The core's test world, with providers that have catalogues and a forge that can re-run jobs."""

from dataclasses import replace
from math import inf

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import JobState, Origin, Usage
from hostler.core.shapes import Amounts, Shape, ShapeRules
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import ProviderSpec
from tests.core.world import World, pool

RULES = ShapeRules(cpu=Amounts((1, 2, 4, 8)), ram=Amounts(min=0.1, max=32))
ANY_SIZE = Catalog(Size(cpu=1, ram=0.5), limits=(Size(cpu=inf, ram=inf),))


def shaped(rules=RULES, **settings):
    return pool(shapes=rules, **settings)


def provider(name="box", catalog=ANY_SIZE, pools=("small",), **settings):
    catalogs = dict.fromkeys(pools, catalog) if catalog else {}
    return ProviderSpec(name, shape_keys=Shape._fields, catalogs=catalogs, **settings)


class ShapedWorld(World):
    def __init__(self, *pools, providers=(), **settings):
        self.sizes, self.sold_out, self.most_cpus = {}, set(), 0
        self.origin, self.names = Origin.REPOSITORY, {}
        super().__init__(*(pools or [shaped()]), providers=providers or [provider()], **settings)

    def ask(self, *labels, count=1, name="", **traits):
        jobs = self.add_jobs(count, labels, **traits)
        self.names |= {job.id: name for job in jobs if name}
        self.tell(e.JobsHinted("main", tuple(map(self.shown, jobs))))
        return jobs if count > 1 else jobs[0]

    def shown(self, job):
        return replace(super().shown(job), name=self.names.get(job.id, job.id), origin=self.origin)

    def create(self, action):
        size = next((size for size in action.sizes if size.name not in self.sold_out), None)
        catalog = self.spec.providers[action.provider].catalogs.get(action.machine.pool)
        size = self.sizes[action.machine.id] = size or (catalog and catalog.default)
        (created,) = super().create(action)
        cpus = sum(self.sizes[key].cpu for key in self.machines if self.sizes[key])
        self.most_cpus = max(self.most_cpus, cpus)
        return [replace(created, size=size)]

    def size_of(self, job):
        return self.sizes[self.machine_of(job)]

    def forge(self, action):
        for report in action.jobs if isinstance(action, a.RerunJobs) else ():
            job = self.jobs[report.id]
            job.state, job.runner, job.conclusion = JobState.QUEUED, "", ""
        return super().forge(action)

    def run_out_of_memory(self, job, conclusion="failure"):
        """The kernel kills a step. The runner exits in order, and the forge ends the job."""
        runner = self.runners[job.runner]
        job.state, job.conclusion = JobState.DONE, conclusion
        runner.alive = runner.registered = False
        report = e.RunnerReported(runner.machine, runner.name, True, 0, usage=Usage(oom_kills=1))
        self.tell(report)
        self.wait(90)

    @property
    def subpools(self):
        return [name for name, each in self.state.pools.items() if each.shape]
