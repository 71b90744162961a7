"""Leader election among replicas that share a PostgreSQL database.

The lock is one row with an expiry time, which the leader renews from a thread. An advisory lock
would not do, since it never expires under a frozen leader. Every write ends by updating that row
(`fence`), so a deposed leader's writes fail. A new leader also ends its predecessor's open
transactions, whose row locks would otherwise block it.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from math import inf

from sqlalchemy import Connection, func, select

from hostler.errors import ConfigError, Deposed, StateError
from hostler.store import schema
from hostler.store.keys import Key
from hostler.store.postgres import Postgres
from hostler.store.versions import bring_up_to_date

LOCK_TTL = 3.0  # the lock expires this long after its last renewal
RENEW_INTERVAL = 0.5
POLL_INTERVAL = 0.2
MARGIN = 0.5  # the holder stops trusting the lock this long before another may take it
MAX_HANG = 30.0  # with no heartbeat for this long, the holder lets the lock expire

_row = schema.leader


def _uptime() -> float:
    """Return monotonic time that, unlike `time.monotonic`, advances while the host sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


@dataclass(frozen=True, slots=True)
class Leader:
    """The replica that holds the lock."""

    client: str  # new each time that a replica leads
    process: str  # for people
    url: str  # empty until it serves
    certificate: str  # the SHA-256 of the one that it serves, if any


class AlreadyCommitted(Exception):
    """An earlier attempt at this commit took effect, though its answer was lost."""


class Election:
    """One replica's attempt to lead, good for one term.

    Calls that reach the database block, and raise `StateError`.
    """

    def __init__(self, url: str, key: Key | None, why_not_new: str = "") -> None:
        if key is None:
            raise StateError("a state in PostgreSQL needs server.state_key")
        self.database = Postgres(url)
        self.key = key
        self._why_not_new = why_not_new
        self.deposed = False
        self._ours = _row.c.client == self.database.client
        self._sure_until = -inf
        self._heartbeat_at = inf
        self._last_error = ""
        self._commits = 0
        self._address = {"url": "", "certificate": ""}
        self._renewing: threading.Thread | None = None
        self._wake_renewer = threading.Event()
        self._released = False

    def join(self) -> None:
        """Create the state if there is none, and check that our key is its key."""
        database = self.database
        with database.setting_up("open") as (connection, version):
            if not version and self._why_not_new:
                raise ConfigError(self._why_not_new)
            if not version:
                bring_up_to_date(connection, database)
            check, stored = connection.execute(select(_row.c.key_check, _row.c.key)).one()
            if stored and Key.parse(stored).check != self.key.check:
                raise StateError(
                    f"server.state_key is not the key of {database.name}, which still holds its "
                    "own; remove state_key, and `hostler state key FILE` writes that out"
                )
            if check not in (None, self.key.check):
                raise StateError(
                    f"server.state_key is not the key of {database.name}; give every replica the "
                    "same or, if it is lost, stop them all and run: "
                    "UPDATE leader SET key_check = NULL; UPDATE runners SET sealed = NULL"
                )
            if stored or not check:
                connection.execute(_row.update().values(key_check=self.key.check, key=None))

    def try_acquire(self) -> Leader | None:
        """Take the lock if it is free, keep renewing it, and return None. Or return its holder."""
        began, now, life = _uptime(), func.clock_timestamp(), timedelta(seconds=LOCK_TTL)
        # After a restart of the database, the holder has its usual time in which to renew.
        ends = func.greatest(_row.c.expires_at, func.pg_postmaster_start_time() + life)
        free = _row.c.expires_at.is_(None) | (ends < now) | self._ours
        with self.database.writing("reach", "lock") as connection:
            seen = connection.execute(select(_row, free.label("free"))).one()
            holder = Leader(seen.client, seen.process, seen.url, seen.certificate)
            if not seen.free:
                return holder
            self.database.version(connection)
            if holder.client:  # a frozen leader's open transaction would hold its rows against us
                self.database.end_transactions(connection, holder.client)
            taking = (
                _row.update()
                .where(free)
                .values(
                    client=self.database.client,
                    process=f"pid {os.getpid()} on {socket.gethostname()}",
                    expires_at=now + life,
                    commits=0,
                    **self._address,
                )
            )
            # With a limit, since the one that was quicker may freeze while it has the row.
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_TTL}s'")
            self.database.limit_pauses(connection, LOCK_TTL)
            if not connection.execute(taking).rowcount:
                return holder
        self._sure_until = began + LOCK_TTL - MARGIN
        self._renewing = threading.Thread(target=self._keep, name="hostler-lock", daemon=True)
        self._renewing.start()
        return None

    def acquire(self) -> None:
        """Join, and wait for an abandoned lock to expire. Raise if its holder is alive."""
        self.join()
        give_up_at = _uptime() + LOCK_TTL + RENEW_INTERVAL
        while holder := self.try_acquire():
            if _uptime() > give_up_at:
                raise StateError(
                    f"{self.database.name} is in use by another hostler ({holder.process}); "
                    "stop that one, or ask it with hostler.Client"
                )
            time.sleep(POLL_INTERVAL)

    @property
    def doubt(self) -> str:
        """Why another replica may have become the leader, or "" if none can have."""
        if self.deposed:
            return "another replica has taken over"
        if _uptime() < self._sure_until and not self._released:
            return ""
        return self._last_error or f"the lock in {self.database.name} was not renewed in time"

    def heartbeat(self) -> None:
        """Show that the event loop is alive. Once these calls stop, the lock is left to expire."""
        self._heartbeat_at = _uptime()

    def advertise(self, url: str, certificate: str) -> None:
        """Publish our URL and certificate hash, so that followers can forward requests to us."""
        self._address = {"url": url, "certificate": certificate}
        self._wake_renewer.set()

    def fence(self, connection: Connection, counted: bool) -> None:
        """Check that we still lead, as the last statement of a write. Raise `Deposed` if not.

        A successor updates the same row, so either it sees this write or this write fails. Coming
        last, the row is locked for only an instant. A `counted` write also advances the commit
        count, which shows whether a commit whose answer was lost took effect.
        """
        in_step = self._ours & (_row.c.commits == self._commits)
        fencing = _row.update().where(in_step if counted else self._ours)
        if connection.execute(fencing.values(commits=_row.c.commits + int(counted))).rowcount:
            return
        if connection.scalar(select(_row.c.commits).where(self._ours)) == self._commits + 1:
            raise AlreadyCommitted
        # Or the database has gone back in time. Either way, our memory is not its state.
        self.deposed = True
        raise Deposed(f"cannot write {self.database.name}: {self.doubt}")

    def committed(self) -> None:
        self._commits += 1

    def _keep(self) -> None:
        """Renew the lock. This runs in a thread, so that a long step does not cost the lock."""
        while not (self._released or self.deposed):
            if _uptime() < self._heartbeat_at + MAX_HANG:
                try:
                    self._renew()
                except StateError as error:
                    self._last_error = str(error)
            self._wake_renewer.wait(RENEW_INTERVAL)
            self._wake_renewer.clear()
        if self._released:
            with suppress(StateError), self.database.writing("reach", "lock") as connection:
                connection.execute(_row.update().where(self._ours).values(expires_at=None))

    def _renew(self) -> None:
        began, until = _uptime(), func.clock_timestamp() + timedelta(seconds=LOCK_TTL)
        renewal = _row.update().where(self._ours).values(expires_at=until, **self._address)
        with self.database.writing("reach", "lock") as connection:
            kept = connection.execute(renewal).rowcount
        if kept:
            self._sure_until, self._last_error = began + LOCK_TTL - MARGIN, ""
        else:
            self.deposed = True

    def close(self) -> None:
        """Release the lock so another replica can lead at once. Give up on a silent server."""
        if self._released:
            return
        self._released = True
        self._wake_renewer.set()
        if self._renewing:
            self._renewing.join(RENEW_INTERVAL * 2)
        self.database.interrupt()
        if self._renewing:
            self._renewing.join(LOCK_TTL)
        self.database.close()
