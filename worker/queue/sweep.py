"""The one sweep: it queues what is complete, reclaims what is abandoned, and publishes what is due.

Every `work` process runs it. Running it twice does no harm.
"""

import time
from collections.abc import Callable

from sqlalchemy import ColumnElement, Table, select

from worker.db.tables import Status, deliveries, jobs, now
from worker.queue.broker import Publisher
from worker.queue.deliveries import retry_delivery
from worker.queue.jobs import retry_or_fail
from worker.settling import settle_all
from worker.site import Site

INTERVAL_S = 0.5


class Sweep:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.publisher = Publisher(site)
        self._reachable_since: float | None = None

    def run(self) -> None:
        # After an outage every lease has lapsed. Living workers get time to renew theirs first.
        since, self._reachable_since = self._reachable_since or time.monotonic(), None
        settle_all(self.site)
        if time.monotonic() - since > self.site.settings.lease_s / 2:
            reclaim(self.site, lambda table: table.c.lease_until < now(), "The worker stopped answering.")
        self._reachable_since = since
        self.publisher.publish_jobs(lost_too=True)
        self.publisher.publish_deliveries(lost_too=True)


def reclaim(site: Site, is_abandoned: Callable[[Table], ColumnElement[bool]], cause: str) -> None:
    for table, retry in ((jobs, retry_or_fail), (deliveries, retry_delivery)):
        with site.database.read() as connection:
            rows = connection.execute(select(table).where(table.c.status == Status.RUNNING, is_abandoned(table))).all()
        for row in rows:
            with site.database.write() as connection:
                retry(connection, site.settings, row, cause)
