"""Connects the core to the guests: makes boot scripts, and passes commands to the guest hub."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from hostler.config import Setup
from hostler.config.own_certificate import OwnCertificate
from hostler.core import actions as do
from hostler.core.engine import Core
from hostler.core.events import Event, RunnerReported
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Ending, Lease, LeaseState, Machine, MachineState
from hostler.core.reports import RunnerRef
from hostler.errors import Misconfigured
from hostler.guest import boot
from hostler.guest.bootstrap import one_job_preparation, preparation
from hostler.guest.hub import GuestHub
from hostler.guest.launch import Launch, Preparation
from hostler.guest.protocol import STEPS
from hostler.runtime.failures.collector import FailureCollector
from hostler.runtime.logs.logger import Logger, describe
from hostler.runtime.metadata import MetadataGate

CANNOT_EXECUTE = 126


class GuestService:
    """Owns the guest hub, and answers the hub's questions about machines."""

    def __init__(
        self,
        core: Core,
        setup: Callable[[], Setup],
        post: Callable[[Event], None],
        submit: Callable[[Event], Awaitable[None]],
        secret: bytes,
        logger: Logger,
    ) -> None:
        self._core = core
        self._setup = setup
        self._submit = submit
        self._logger = logger
        self._without_link: set[str] = set()
        self.metadata = MetadataGate(core, setup, post, logger)
        self.hub = GuestHub(self, secret)
        self.certificate = OwnCertificate(secret)
        self.failures = FailureCollector(core, setup, self.hub.outputs, post, logger)

    def post(self, event: Event) -> None:
        self.metadata.post(event)

    async def submit(self, event: Event) -> None:
        await self._submit(event)

    def machine(self, machine_id: str) -> Machine | None:
        return self._core.queries.machines.get(machine_id)

    def preparation(self, machine: Machine) -> Preparation:
        setup = self._setup()
        profile = setup.machine_profile(machine.pool, machine.provider)
        return preparation(profile, setup.needs(machine.pool), machine.id, machine.slots)

    def warned(self, machine: Machine, text: str) -> None:
        self.failures.warn(machine, text)

    def reached_step(self, machine: Machine, step: str) -> None:
        message = f"getting ready: {STEPS[step]}"
        self._logger.info("machine.preparing", message, pool=machine.pool, machine=machine.id)

    def gave_up(self, machine_id: str) -> None:
        if machine := self.machine(machine_id):
            self.failures.keep(machine, Reason.OTHER(text="its guest stopped calling in a command"))

    def boot_script(self, create: do.CreateMachine, setup: Setup) -> str:
        """Return a new machine's boot script: the guest or, if agentless, its one runner."""
        machine = create.machine
        halt = setup.providers[create.provider].traits.halt_command
        profile = setup.machine_profile(machine.pool, create.provider)
        if create.runner is not None:
            launch = setup.launch(create.forge, create.runner, create.provider)
            first = one_job_preparation(profile, setup.needs(machine.pool), machine.id)
            return boot.one_job(launch, halt, first, profile)
        url = setup.callback_urls[create.provider]
        if url is None:
            raise Misconfigured(f"machines of {create.provider} have no url to call")
        token, pin = self.hub.boot_token(machine.id), self.certificate.pin
        return boot.calling_home(machine.id, url, token, halt, profile, pin=pin)

    def command(self, command: do.GuestCommand) -> None:
        """Send one of the core's commands to a machine's guest."""
        match command:
            case do.StartRunner(runner=runner):
                if launch := self._launch(command.forge, runner, command.machine):
                    self.hub.start_runner(command, launch)
                else:
                    detail = f"forge {command.forge} gave no script to start it"
                    self.post(
                        RunnerReported(command.machine, runner.name, False, CANNOT_EXECUTE, detail)
                    )
            case do.StopRunner():
                self.hub.stop_runner(command)
            case do.SendNotice():
                self.hub.send_notice(self._with_link(command))
            case do.ClearSlot():
                self.hub.clear_slot(command)
            case do.PingGuest():
                self.hub.ping(command)

    def changed(self, machine: Machine) -> None:
        """Follow a committed change to a machine, and forget the machine once it is deleted."""
        self.metadata.changed(machine)
        if machine.state in (MachineState.DELETING, MachineState.GONE):
            self.hub.forget(machine.id)

    def lease_changed(self, lease: Lease) -> None:
        """Fail the commands of a lost lease, which would otherwise wait for the guest's return."""
        if lease.ending is Ending.LOST and lease.state is LeaseState.HELD:
            self.hub.fail_commands(lease.machine, self._logger.redact(lease.reason.summary))

    def _with_link(self, notice: do.SendNotice) -> do.SendNotice:
        setup, runner = self._setup(), self._core.queries.runners.get(notice.runner)
        if runner is None or runner.forge not in setup.forges:
            return notice
        return replace(notice, text=setup.with_job_link(notice.text, runner.forge, runner.id))

    def _note_missing_link(self, forge: str) -> None:
        """Say once for each forge that its jobs get no link, unless the config has asked that."""
        setup = self._setup()
        if forge in self._without_link or setup.config.server.public_url is False:
            return
        if not setup.job_link(forge, ""):
            self._without_link.add(forge)
            message = (
                f"jobs of forge {forge} get no link to their page, since hostler knows no address "
                "of its own that a browser can reach; set server.public_url"
            )
            self._logger.info("job.no_link", message)

    def _launch(self, forge: str, runner: RunnerRef, machine_id: str) -> Launch | None:
        """Ask the forge how to start a runner. Return None if its adapter raises."""
        machine = self.machine(machine_id)
        try:
            self._note_missing_link(forge)
            launch = self._setup().launch(forge, runner, machine.provider if machine else "")
        except Exception as error:
            message = f"forges.{forge}: launch raised {describe(error)}"
            self._logger.warn_once((forge, "launch", type(error)), "adapter.bug", message, error)
            return None
        pool = self._core.queries.spec.pools.get(runner.pool)
        may_be_kept = pool and pool.keep_failed and machine and machine.max_uses == 1
        return replace(launch, keeps_workspace=bool(may_be_kept))
