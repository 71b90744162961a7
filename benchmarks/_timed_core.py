"""The real core in virtual time, with the CPU time of each event and of the planning after it."""

import time
from collections import Counter, defaultdict, deque
from itertools import count
from math import inf
from statistics import median

from hostler.core import events as e
from hostler.core.reports import Demand, JobState
from hostler.core.spec import ForgeSpec, Spec
from hostler.virtual.records import Job
from hostler.virtual.world import FaultlessWorld

ROUNDS = 21
ANY = "any event"


def kind_of(event):
    match event:
        case None:
            return "a timer"
        case e.JobsHinted(jobs=[job, *_]):
            return f"a job is {job.state}"
        case e.RunnerReported(exit_code=0):
            return "a runner exits"
        case e.GuestSeen():
            return "a machine is ready"
        case e.DeleteAccepted():
            return "a machine is gone"
    return "other answers"


class TimedWorld(FaultlessWorld):
    """A forge with webhooks alone, where a job arrives for each one that ends."""

    jobs_in_round = 100

    def __init__(self, provider, pools, max_runners=None):
        never = {"poll": inf, "sweep_interval": inf, "recheck_after": inf}
        forge = ForgeSpec("main", max_runners=max_runners, **never)
        spec = Spec({"main": forge}, {"box": provider}, {pool.name: pool for pool in pools})
        super().__init__(spec, "bench", 0.0)
        self.numbers, self.queued = count(), defaultdict(deque)
        self.running, self.listening = deque(), []
        self.seconds, self.events = Counter(), Counter()
        self.is_timed = False
        self.tell()

    def next_labels(self, ended):
        """Return the labels of the job that arrives when this one has ended."""
        return ended.labels

    def job_for(self, runner):
        """Take the job that the forge gives the runner out of its queue, if there is one."""
        queue = self.queued[runner.labels]
        return queue.popleft() if queue else None

    def step(self, *events):
        if not self.is_timed:
            return super().step(*events)
        actions = []
        for event in events or [None]:
            began = time.thread_time()
            actions += super().step(*filter(None, [event]))
            spent = time.thread_time() - began
            for kind in (ANY, kind_of(event)):
                self.seconds[kind] += spent
                self.events[kind] += 1
        return actions

    def announce(self, *jobs):
        self.tell(e.JobsHinted("main", tuple(job.report() for job in jobs)))

    def new_job(self, labels):
        job = Job(str(next(self.numbers)), frozenset(labels))
        self.queued[job.labels].append(job)
        return job

    def listen(self, runner):
        self.listening.append(runner)
        return super().listen(runner)

    def assign(self):
        events, listening, self.listening = [], self.listening, []
        for runner in (each for each in listening if each.alive):
            if job := self.job_for(runner):
                self.running.append(job)
                events += [*self.give(job, runner), e.JobsHinted("main", (job.report(),))]
            else:
                self.listening.append(runner)
        return events

    def wait(self, seconds):
        end = self.clock.now + seconds
        while self.skip_ahead(end):
            self.tell(*self.run_timers())

    def turn_over(self):
        """Let a second pass, end the oldest job, and queue another."""
        self.wait(1)
        job = self.running.popleft()
        job.state = JobState.DONE
        self.announce(job)
        self.tell(*self.exit(self.runners[job.runner]))
        self.announce(self.new_job(self.next_labels(job)))

    def round(self):
        """Return the seconds that each kind of event takes, while jobs end and arrive."""
        self.seconds, self.events, self.is_timed = Counter(), Counter(), True
        for _ in range(self.jobs_in_round):
            self.turn_over()
        return {kind: self.seconds[kind] / number for kind, number in self.events.items()}

    def read_demand(self, action):
        return [e.DemandRead("main", self.clock.now, Demand())]

    def stepped(self, step):
        pass

    def fail_job(self, action):
        raise AssertionError("no job fails here")


def by_turns(worlds):
    """Return each world's rounds. The worlds take turns, so that other load hits them alike."""
    rounds = [[world.round() for world in worlds.values()] for _ in range(ROUNDS)]
    return dict(zip(worlds, zip(*rounds, strict=True), strict=True))


def compare(rounds, against, kind=ANY):
    """Return the median ratio of two worlds' rounds for a kind of event, and that in words."""
    pairs = zip(rounds, against, strict=True)
    costs = [(one[kind], other[kind]) for one, other in pairs if kind in one and kind in other]
    cost, base = map(median, zip(*costs, strict=True))
    ratio = median(one / other for one, other in costs)
    return ratio, f"{ratio:.2f} times ({cost * 1e6:.0f} against {base * 1e6:.0f} µs)"
