"""Brings past studies from an archive into the queue."""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import delete, func, insert, select, update

from dicom_io.network.archives import Archive, DimseArchive, WebArchive
from dicom_io.network.dimse.listener import Store
from dicom_io.network.errors import PeerError
from dicom_io.network.search import Search, Series
from dicom_io.network.web.client import WebClient
from pipeline.errors import UnreadableError
from worker.config.sections import Destination
from worker.context import Context
from worker.delivery.clients import client_for
from worker.intake.receive import Intake, series_key
from worker.lifecycle.scans import allow_delivery, find_scans
from worker.operating.actions import ActionError, act
from worker.storage.database import lock
from worker.storage.spool import DISK_HEADROOM
from worker.storage.states import FINAL, Priority, Status
from worker.storage.tables import instances, retrievals, scans

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 5
ROOM_CHECK_INTERVAL_S = 0.5


def open_archive(context: Context, source: Destination, *, use_move: bool, store: Store | None = None) -> Archive:
    client, incoming, store = (
        client_for(context.settings, source),
        context.spool.incoming,
        store or Intake(context).store,
    )
    return (
        WebArchive(client, incoming, store)
        if isinstance(client, WebClient)
        else DimseArchive(client, incoming, store, use_move)
    )


@dataclass(frozen=True)
class Backfill:
    context: Context
    search: Search
    modalities: Collection[str]
    max_queued: int
    deliver: bool
    dry_run: bool

    def run(self, study_uids: Iterable[str]) -> Counter[str]:
        """Counts the series by what became of them."""
        tally, failures_in_a_row = Counter[str](), 0
        for study_uid in study_uids:
            for series in self.search.series(study_uid, self.modalities):
                try:
                    tally[self._take(series)] += 1
                    failures_in_a_row = 0
                except (PeerError, UnreadableError) as error:
                    if (failures_in_a_row := failures_in_a_row + 1) >= MAX_FAILURES_IN_A_ROW:
                        raise
                    log.warning("A series was not retrieved: %s", error)
                    tally["failed"] += 1
        return tally

    def _take(self, series: Series) -> str:
        key = series_key(series.series_uid)
        own = retrievals.c.series_sha256 == key
        with self.context.database.read() as connection:
            was_retrieved = connection.scalar(select(retrievals.c.done).where(own))
            held = connection.scalar(select(func.count()).where(instances.c.series_uid == series.series_uid)) or 0
        # A series that was retrieved and has no instances left was erased or discarded on purpose.
        is_done = held >= series.instance_count if held and series.instance_count else was_retrieved
        if self.dry_run:
            return "already here" if is_done else "to retrieve"
        if held and self.deliver:
            self._deliver_earlier(series)
        if is_done:
            return "already here"
        self._wait_for_room()
        with self.context.database.write() as connection:
            lock(connection, key)
            connection.execute(delete(retrievals).where(own))
            connection.execute(insert(retrievals).values(series_sha256=key, deliver=self.deliver))
        self.search.archive.retrieve(series.study_uid, series.series_uid)
        with self.context.database.write() as connection:
            connection.execute(update(retrievals).where(own).values(done=True))
        return "retrieved"

    def _deliver_earlier(self, series: Series) -> None:
        """For slides that an earlier run brought in without --deliver."""
        of_series = scans.c.id.in_(select(instances.c.slide_id).where(instances.c.series_uid == series.series_uid))
        with self.context.database.write() as connection:
            withheld = find_scans(connection, of_series, ~scans.c.deliver)
            analyzed = [scan.id for scan in withheld if scan.state.status == Status.ANALYZED]
            for scan in withheld:
                if scan.id not in analyzed:
                    allow_delivery(connection, scan.id)
        for slide_id in analyzed:
            with suppress(ActionError):
                act(self.context, "resend", slide_id, "backfill")

    def _wait_for_room(self) -> None:
        unfinished = scans.c.status.in_([status for status in Status if status not in FINAL])
        waiting_since = time.monotonic()
        while True:
            with self.context.database.read() as connection:
                depth = (
                    connection.scalar(select(func.count()).where(unfinished, scans.c.priority == Priority.BACKFILL))
                    or 0
                )
            has_space = (
                shutil.disk_usage(self.context.spool.folder).free
                > DISK_HEADROOM * self.context.spool.incoming.reserve_bytes
            )
            if has_space and depth < self.max_queued:
                return
            if time.monotonic() - waiting_since > 60:
                log.info("Waiting for %s.", "the workers to catch up" if has_space else "disk space")
                waiting_since = time.monotonic()
            time.sleep(ROOM_CHECK_INTERVAL_S)
