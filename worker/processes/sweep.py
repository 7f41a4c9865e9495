"""The one sweep: it queues what is complete, reclaims what is abandoned, and publishes what is due.

Every `work` process runs it. Running it twice does no harm.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Table

from worker.context import Context
from worker.intake.completion import queue_complete_scans
from worker.lifecycle.deliveries import RUNNING, find_deliveries, having, retry_delivery
from worker.lifecycle.jobs import retry_or_fail, running_jobs
from worker.lifecycle.orphans import rescue_orphans
from worker.periodic import Periodic
from worker.processes.broker import Publisher
from worker.processes.heartbeat import HEARTBEAT_S, beat, process_name
from worker.storage.presence import SWEEP
from worker.storage.tables import deliveries, jobs, now
from worker.upkeep.retention import adopt_unrecorded, purge

INTERVAL_S, RESCUE_INTERVAL_S = 0.5, 5
PURGE_INTERVAL_S, ADOPT_INTERVAL_S = 10, 3600


class Sweep:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.publisher = Publisher(context)
        self._reachable_since: float | None = None
        self._next_rescue_s = self._next_beat_s = time.monotonic()

    def run(self) -> None:
        # After an outage every lease has lapsed. Living workers get time to renew theirs first.
        since, self._reachable_since = self._reachable_since or time.monotonic(), None
        queue_complete_scans(self.context)
        if time.monotonic() - since > self.context.settings.lease_s / 2:
            reclaim(self.context, lambda table: table.c.lease_until < now(), "The worker stopped answering.")
        self._reachable_since = since
        if time.monotonic() >= self._next_rescue_s:
            rescue_orphans(self.context)
            self._next_rescue_s = time.monotonic() + RESCUE_INTERVAL_S
        self.publisher.publish_jobs(lost_too=True)
        self.publisher.publish_deliveries(lost_too=True)
        # Only a round that came through counts, so a sweep that hangs or lacks its broker is seen to be missing.
        if time.monotonic() >= self._next_beat_s:
            beat(self.context, SWEEP, f"{process_name(os.getpid())}/{SWEEP}")
            self._next_beat_s = time.monotonic() + HEARTBEAT_S


@contextmanager
def sweeping(context: Context) -> Iterator[None]:
    """Runs the sweep, and the spool's upkeep, in the background."""
    with (
        Periodic(INTERVAL_S, Sweep(context).run, "The sweep cannot run now.", at_once=True),
        Periodic(PURGE_INTERVAL_S, lambda: purge(context), "Cannot purge the spool.", at_once=True),
        Periodic(ADOPT_INTERVAL_S, lambda: adopt_unrecorded(context), "Cannot check the spool.", at_once=True),
    ):
        yield


def reclaim(context: Context, is_abandoned: Callable[[Table], ColumnElement[bool]], cause: str) -> None:
    with context.database.read() as connection:
        abandoned_jobs = running_jobs(connection, is_abandoned(jobs))
        abandoned_deliveries = find_deliveries(connection, having(RUNNING), is_abandoned(deliveries))
    for job in abandoned_jobs:
        with context.database.write() as connection:
            retry_or_fail(connection, context.settings, job, cause)
    for delivery in abandoned_deliveries:
        with context.database.write() as connection:
            retry_delivery(connection, context.settings, delivery, cause)
