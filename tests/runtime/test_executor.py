"""Calls to adapters, and their watches, in virtual time."""

import asyncio
from types import SimpleNamespace

import pytest

from hostler import errors
from hostler.adapters import Installation
from hostler.config import assemble
from hostler.core import actions as do
from hostler.core import events
from hostler.core.reports import Demand, FaultKind, JobReport, JobState, MachineRef, RunnerRef
from hostler.runtime.adapter_calls import CALLS
from hostler.runtime.adapter_supervisor import AdapterSupervisor, reusing
from hostler.runtime.clock import Clock
from hostler.runtime.executor import Executor
from hostler.runtime.instruments import Instruments
from hostler.runtime.leadership import Leadership
from hostler.runtime.logs.logger import Logger
from hostler.util.redaction import Redactor
from tests.runtime import fakes

pytestmark = pytest.mark.looptime

MACHINE = MachineRef("m-1", "small")
RUNNER = RunnerRef("r-1", "small", "1", {"token": "a-runners-own-token"})
CREATE = do.CreateMachine("", "box", MACHINE)
DELETE = do.DeleteMachine("", "box", MACHINE)
READ = do.ReadMachine("", "box", MACHINE)


class Rig:
    def __init__(self, directory):
        self.directory = directory
        self.setup = self.assemble()
        self.box, self.forge = self.setup.providers["box"], self.setup.forges["main"]
        self.answers, self.clock = [], Clock(None)
        self.boot_script = lambda *_: "the boot script"
        logger = Logger(Redactor(self.setup.config.secrets()))
        self.election = SimpleNamespace(doubt="")
        control_loop = SimpleNamespace(post=self.answers.append, submit=self._submit)
        self.executor = Executor(
            self.clock,
            control_loop,
            lambda *a: self.boot_script(*a),
            logger,
            Instruments(),
            Leadership(self.election, logger),
            lambda provider: provider.locate(),
            SimpleNamespace(image_for=lambda *_: ""),
        )
        self.unreadable = set()
        self.supervisor = AdapterSupervisor(
            control_loop, self.executor, logger, self.unreadable.__contains__
        )

    async def _submit(self, event):
        self.answers.append(event)
        await asyncio.sleep(1)

    def assemble(self, **tables):
        installation = Installation("hostler", "abc123", self.directory)
        return assemble(fakes.config(self.directory, **tables), installation)

    async def run(self, *calls, seconds=1000):
        for call in calls:
            self.executor.start(call, self.setup)
        await asyncio.sleep(seconds)
        return self.answers


@pytest.fixture
async def rig(tmp_path):
    yield (made := Rig(tmp_path))
    await made.executor.close()
    await made.supervisor.close()


async def test_no_call_goes_out_while_another_replica_may_lead(rig):
    rig.election.doubt = "the lock was not renewed"
    assert await rig.run(CREATE, DELETE, seconds=5) == []
    rig.election.doubt = ""
    assert len(await rig.run(seconds=5)) == 2


async def test_a_long_list_of_jobs_reaches_the_core_in_pieces_and_whole(rig):
    jobs = tuple(JobReport(str(number), JobState.QUEUED) for number in range(1500))
    rig.forge.demand = lambda _: rig.forge.do("demand", Demand(jobs, True, True))
    assert len(await rig.run(do.ReadDemand("", "main"), seconds=0.5)) == 1  # until it is committed
    *ahead, last = await rig.run()
    assert [len(piece.jobs) for piece in ahead] == [500, 500]
    assert (*ahead[0].jobs, *ahead[1].jobs, *last.demand.jobs) == jobs
    assert last.demand.queued_complete and {piece.began for piece in ahead} == {last.began}


def test_every_call_that_the_core_can_ask_for_has_a_lane():
    kinds = {kind for kind in vars(do).values() if isinstance(kind, type)}
    calls = {kind for kind in kinds if issubclass(kind, do.ForgeCall | do.ProviderCall)}
    assert set(CALLS) == {call for call in calls if "Answer:" in call.__doc__}


@pytest.mark.parametrize(
    "call",
    [
        CREATE,
        DELETE,
        READ,
        do.ListMachines("", "box"),
        do.ReadDemand("", "main"),
        do.ListRunners("", "main"),
        do.RegisterRunner("", "main", RUNNER),
        do.ReadRunner("", "main", RUNNER),
        do.CordonRunner("", "main", RUNNER),
        do.DeregisterRunner("", "main", RUNNER),
        do.FailJob("", "main", RUNNER, JobReport("7", JobState.RUNNING)),
        do.RerunJobs("", "main", RUNNER, ()),
    ],
    ids=lambda call: type(call).__name__,
)
async def test_a_call_is_answered_once_by_the_event_that_it_names(rig, call):
    (answer,) = await rig.run(call)
    assert f"Answer: `{type(answer).__name__}`" in type(call).__doc__


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (errors.NoCapacity("full"), FaultKind.NO_CAPACITY),
        (errors.Throttled("slow down", 7), FaultKind.THROTTLED),
        (errors.Misconfigured("no image"), FaultKind.MISCONFIGURED),
        (errors.Unavailable("refused"), FaultKind.UNAVAILABLE),
        (errors.OutcomeUnknown("reset"), FaultKind.OUTCOME_UNKNOWN),
    ],
)
async def test_an_adapters_error_comes_back_as_its_fault(rig, error, kind, caplog):
    rig.box.behave["create"] = error
    (failed,) = await rig.run(CREATE)
    assert (failed.action, failed.fault.kind, failed.fault.message) == (CREATE, kind, str(error))
    assert failed.fault.retry_after == getattr(error, "retry_after", 0)
    assert caplog.messages == [], "saying so is the core's business"


@pytest.mark.parametrize("behaviour", [31, KeyError("x"), asyncio.CancelledError(), TimeoutError()])
async def test_a_hung_or_crashed_write_may_have_happened_but_such_a_read_only_failed(
    rig, behaviour
):
    rig.box.behave = {"create": behaviour, "get": behaviour}
    kinds = {failed.action: failed.fault.kind for failed in await rig.run(CREATE, READ)}
    assert kinds == {CREATE: FaultKind.OUTCOME_UNKNOWN, READ: FaultKind.UNAVAILABLE}


async def test_an_adapters_bug_is_logged_once_and_its_secrets_go_nowhere(rig, caplog):
    rig.forge.behave["deregister"] = ValueError(f"{fakes.HOOK_SECRET} a-runners-own-token")
    answers = await rig.run(*[do.DeregisterRunner("", "main", RUNNER)] * 3)
    message = "forges.main: deregister raised ValueError: [secret] [secret]"
    assert [failed.fault.message for failed in answers] == [message] * 3
    assert caplog.messages == [message]


async def test_a_boot_script_that_cannot_be_built_is_certainly_no_machine(rig):
    rig.boot_script = lambda *_: {}["missing"]
    (failed,) = await rig.run(CREATE)
    assert (failed.fault.kind, rig.box.calls) == (FaultKind.MISCONFIGURED, [])


async def test_slow_deletes_and_reads_are_bounded_and_hold_up_no_create(rig):
    rig.box.behave = {"delete": 20, "get": 20}
    answers = await rig.run(*[DELETE, READ] * 10, CREATE, seconds=1)
    assert answers == [events.MachineCreated("m-1", "ref-m-1")]
    assert rig.box.calls.count("delete") == rig.box.calls.count("get") == 2


async def test_waiting_for_a_turn_is_not_part_of_a_read_or_of_its_time_out(rig):
    rig.box.behave["get"] = 20
    start = rig.clock.now()
    answers = await rig.run(*[READ] * 5)
    assert [round(answer.began - start) for answer in answers] == [0, 0, 20, 20, 40]


async def test_a_failing_watch_is_called_again_ever_more_slowly_and_named_once(rig, caplog):
    rig.box.behave["watch"] = errors.Unavailable("the stream broke")
    rig.supervisor.supervise(rig.setup)
    await asyncio.sleep(200)
    assert rig.box.calls.count("watch") == 9  # at 0, 1, 3, 7, 15, 31, 63, 123 and 183 s
    assert rig.forge.calls.count("watch") == 1, "it returned, so it has nothing to watch"
    assert caplog.messages == ["providers.box: watch: the stream broke"]
    rig.box.notify("m-1")
    assert rig.answers == [events.MachineChanged("m-1")]


async def test_what_the_check_at_the_start_names_is_logged(rig, caplog):
    rig.forge.behave["check"] = errors.Misconfigured("the token lacks write:organization")
    rig.box.behave["check"] = 31
    rig.supervisor.supervise(rig.setup)
    await asyncio.sleep(100)
    assert caplog.messages == [
        "forges.main: check: the token lacks write:organization",
        "providers.box: check: no answer in 30s",
    ]


async def test_a_fault_that_the_next_read_reports_is_not_named_a_second_time(rig, caplog):
    rig.forge.behave = dict.fromkeys(("check", "watch"), errors.Misconfigured("a wrong token"))
    rig.supervisor.supervise(rig.setup)
    await asyncio.sleep(rig.forge.config.poll)
    rig.unreadable.add(rig.forge)
    await asyncio.sleep(100)
    assert caplog.messages == []


async def test_a_reload_keeps_unchanged_adapters_and_lets_a_replaced_one_finish(rig):
    rig.box.behave = {"create": 10, "watch": 10_000}
    rig.supervisor.supervise(rig.setup)
    await rig.run(CREATE, seconds=1)
    changed = rig.assemble(providers={"box": {"kind": "fake", "price": 1}})
    rig.supervisor.supervise(setup := reusing(rig.setup, changed))
    await asyncio.sleep(1)
    assert "close" not in rig.box.calls
    await asyncio.sleep(10)
    assert (len(rig.answers), rig.box.calls[-1]) == (1, "close")
    assert (setup.forges["main"], rig.forge.calls) == (rig.forge, ["check", "watch"])
    assert setup.providers["box"].calls == ["check", "watch"]
