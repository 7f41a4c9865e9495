"""Still images of two patients in one series. Each may be rightly named, so neither replaces the other."""

import logging

from sqlalchemy import Connection, select

from dicom_io.header import Identity
from worker.lifecycle import deliveries
from worker.lifecycle import scans as scan_lifecycle
from worker.storage.instances import identity_of
from worker.storage.reasons import ReviewReason
from worker.storage.spool import Spool
from worker.storage.tables import instances, scans

log = logging.getLogger(__name__)


def review_other_patients(connection: Connection, spool: Spool, scan_id: int, series_uid: str, who: Identity) -> None:
    """The reports of both wait for a reviewer. The caller holds the lock of the series."""
    scan = scan_lifecycle.lock_scan(connection, scan_id)
    in_series = scans.c.id.in_(select(instances.c.slide_id).where(instances.c.series_uid == series_uid))
    named_otherwise = (scans.c.study_id != scan.study_id) | scans.c.issuer.is_distinct_from(scan.issuer)
    others = [
        other
        for other in scan_lifecycle.find_scans(connection, in_series, named_otherwise, scan_lifecycle.IN_USE)
        if not who.is_same_patient(identity_of(connection, spool, other))
    ]
    if not others:
        return
    reason = ReviewReason.SHARED_SERIES.format(other=others[-1].id)
    log.warning("Slide %d: %s", scan_id, reason)
    scan_lifecycle.require_review(connection, scan_id, reason)
    for other in others:
        if not scan_lifecycle.lock_scan(connection, other.id).review_reason:
            reason = ReviewReason.SHARED_SERIES.format(other=scan_id)
            scan_lifecycle.require_review(connection, other.id, reason)
            deliveries.hold_for_review(connection, other.id, reason)
