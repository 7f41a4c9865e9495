"""Polls one folder, because network shares send no notice of a change, and takes what has come to rest."""

import logging
import shutil
import time
from collections.abc import Callable, Sequence

from sqlalchemy import delete, func, insert, select

from dicom_io.network.incoming import NoSpaceError
from pipeline.errors import HistogateError
from worker.config.sections import Folder
from worker.context import Context
from worker.intake.folders import ledger
from worker.intake.folders.listing import Found, Listing, is_unchanged, list_folder
from worker.intake.folders.taking import NO_SPACE, Taking
from worker.storage.database import lock
from worker.storage.spool import DISK_HEADROOM
from worker.storage.states import ACTIVE, Priority, Status
from worker.storage.tables import folders, now, scans

log = logging.getLogger(__name__)

MAX_INTERVAL_S = 2
# Of a large or slow folder, looking takes at most a tenth of the time.
INTERVAL_PER_LOOK = 10
OLD_AFTER_S = 24 * 3600
MAX_UNFINISHED_OLD = 20


class Watcher:
    def __init__(self, context: Context, folder: Folder, clock: Callable[[], float] = time.monotonic) -> None:
        self.context, self.folder, self.clock = context, folder, clock
        # By our own clock, since a file server's may be wrong.
        self._first_seen_s: dict[str, float] = {}
        self._next_look_s = clock()
        self._problem: str | None = None

    def run_when_due(self) -> None:
        if self.clock() >= self._next_look_s:
            self.run()

    def run(self) -> None:
        """Looks once, and takes files until the next look is due, so that new ones never wait behind a backlog."""
        started_s = self.clock()
        self.context.spool.remove_abandoned_conversions(after_s=2 * self.context.settings.lease_s)
        try:
            listing = list_folder(self.folder)
            problem = listing.problem
        except HistogateError as error:
            listing, problem = Listing(), str(error)
        with self.context.database.read() as connection:
            due_times = ledger.due_times(connection, [found.stamp for found in listing.files])
        looked_at, looked_s = now(), self.clock()
        waiting = [found for found in listing.files if due_times.get(found.stamp, looked_at)]
        self._first_seen_s = {found.stamp: self._first_seen_s.get(found.stamp, looked_s) for found in waiting}
        interval_s = max(min(MAX_INTERVAL_S, self.folder.quiet_s / 2), INTERVAL_PER_LOOK * (looked_s - started_s))
        self._next_look_s = looked_s + interval_s
        ready = [
            found
            for found in waiting
            if looked_s - self._first_seen_s[found.stamp] >= self.folder.quiet_s
            and (due_times.get(found.stamp) or looked_at) <= looked_at
        ]
        taken_count, lacks_space = self._take_some(ready)
        self._report(len(waiting) - taken_count, listing.ignored, problem or (NO_SPACE if lacks_space else None))

    def _take_some(self, ready: Sequence[Found]) -> tuple[int, bool]:
        """New files in order of arrival, and then old ones, the latest first."""
        old_before_s = time.time() - OLD_AFTER_S
        new = sorted((found for found in ready if found.modified_s >= old_before_s), key=lambda f: f.changed_s)
        old = sorted((found for found in ready if found.modified_s < old_before_s), key=lambda f: -f.changed_s)
        count, lacks_space = 0, False
        for priority, files in ((Priority.NORMAL, new), (Priority.BACKFILL, old)):
            for found in files:
                if count and self.clock() >= self._next_look_s:
                    break
                try:
                    self._require_space(found, priority)
                    if priority == Priority.BACKFILL and self._unfinished_old() >= MAX_UNFINISHED_OLD:
                        break
                    count += self._take(found, priority)
                except NoSpaceError:
                    lacks_space = True
        return count, lacks_space

    def _take(self, found: Found, priority: Priority) -> bool:
        if not is_unchanged(self.folder.path, found):
            return False
        with self.context.database.write() as connection:
            claim = ledger.claim(connection, found.stamp, self.context.settings.lease_s)
        if claim:
            Taking(
                self.context, self.folder, found, claim, priority, self.clock() - self._first_seen_s[found.stamp]
            ).run()
        return claim is not None

    def _require_space(self, found: Found, priority: Priority) -> None:
        """Old files stop well before the live feed would be refused."""
        spool = self.context.spool
        reserve_bytes = spool.incoming.reserve_bytes * (DISK_HEADROOM if priority == Priority.BACKFILL else 1)
        if shutil.disk_usage(spool.folder).free <= reserve_bytes + found.size_bytes:
            raise NoSpaceError(NO_SPACE)

    def _unfinished_old(self) -> int:
        unfinished = select(func.count()).where(
            scans.c.status.in_([Status.RECEIVING, *ACTIVE]),
            scans.c.priority == Priority.BACKFILL,
            scans.c.sender == self.folder.name,
        )
        with self.context.database.read() as connection:
            return connection.scalar(unfinished) or 0

    def _report(self, waiting: int, ignored: int, problem: str | None) -> None:
        name = self.folder.name
        if problem != self._problem:
            log.log(
                logging.WARNING if problem else logging.INFO, "Folder %s: %s", name, problem or "All is well again."
            )
            self._problem = problem
        with self.context.database.write() as connection:
            lock(connection, f"folder {name}")
            connection.execute(delete(folders).where(folders.c.name == name))
            state = {"name": name, "checked_at": now(), "waiting": waiting, "ignored": ignored, "problem": problem}
            connection.execute(insert(folders), state)
