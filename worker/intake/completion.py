"""Turns a series' instances into one job per scan, once no more are needed."""

import logging
from datetime import timedelta

from pydicom import Dataset
from sqlalchemy import Connection, select
from sqlalchemy.exc import OperationalError

from dicom_io.header import identity
from dicom_io.network.arrivals import running_series
from dicom_io.reading.rescans import SHARED_LEVEL
from dicom_io.reading.scans import Scan, gather
from pipeline.model.card import read_card
from worker.config.model_choice import choose_model
from worker.config.routing import rule_for
from worker.context import Context
from worker.intake.scan_input import has_level_of, input_key, is_same_input, why_focus_waits
from worker.lifecycle import scans as scan_lifecycle
from worker.lifecycle.conflicts import retire
from worker.lifecycle.instances import leave_unread, origin_of, refile
from worker.lifecycle.jobs import enqueue
from worker.logs import describe_error
from worker.storage.database import lock
from worker.storage.instances import identity_of, load_instances
from worker.storage.reasons import ScanReason
from worker.storage.rows import ScanRow
from worker.storage.states import State
from worker.storage.tables import instances, now, scans

log = logging.getLogger(__name__)

# Many senders open one association per instance. This bridges the gap to the next one.
GRACE = timedelta(seconds=1.5)


def _note_transfers(context: Context) -> None:
    """A series with a transfer in progress is not quiet, however long that takes."""
    if running := running_series(context.spool.incoming, context.settings.network_timeout_s):
        with context.database.write() as connection:
            scan_lifecycle.note_transfers(connection, running)


def queue_complete_scans(context: Context) -> None:
    _note_transfers(context)
    with context.database.read() as connection:
        waiting = select(scans.c.source).where(scans.c.unsettled, scans.c.active_at < now() - GRACE).distinct()
        sources = connection.scalars(waiting).all()
    for source in sources:
        try:
            _read_tile_positions(context, source)
            with context.database.write() as connection:
                _sort_series(context, connection, source)
        except OperationalError:
            raise
        except Exception as error:
            _explain_failure(context, source, error)


def _explain_failure(context: Context, source: str, error: Exception) -> None:
    """After the quiet period it counts as failed. It stays unsettled, so it goes on once the cause is mended."""
    cause = f"{ScanReason.CANNOT_QUEUE} {describe_error(error)}"
    with context.database.write() as connection:
        lock(connection, source)
        for scan_row in scan_lifecycle.find_scans(
            connection, scans.c.source == source, scans.c.unsettled, scan_lifecycle.IN_USE
        ):
            is_overdue = (now() - scan_row.active_at).total_seconds() >= context.settings.quiet_period_s
            if scan_row.state == State.RECEIVING and scan_row.reason != cause:
                log.error("Slide %d: %s", scan_row.id, cause, exc_info=error)
            if is_overdue and scan_row.state in (State.RECEIVING, State.ANALYZED):
                scan_lifecycle.end_without_result(connection, scan_row.id, State.FAILED, cause)
            else:
                scan_lifecycle.explain_wait(connection, scan_row, cause)


def _read_tile_positions(context: Context, source: str) -> None:
    """That may take seconds, which must not hold the write lock. The answers are cached."""
    with context.database.read() as connection:
        ids = connection.scalars(select(scans.c.id).where(scans.c.source == source, scan_lifecycle.IN_USE)).all()
        received = load_instances(connection, context.spool, *ids)
    for scan in gather(received):
        for level in scan.levels:
            _ = level.missing


def _sort_series(context: Context, connection: Connection, source: str) -> None:
    lock(connection, source)
    in_use = scan_lifecycle.find_scans(connection, scans.c.source == source, scan_lifecycle.IN_USE)
    known = {scan_row.id: scan_lifecycle.lock_scan(connection, scan_row.id) for scan_row in in_use}
    if not known or (silence := now() - max(scan_row.active_at for scan_row in known.values())) < GRACE:
        return
    of_series = instances.c.slide_id.in_(known)
    owners = {
        row.sop_instance_uid: row.slide_id
        for row in connection.execute(select(instances.c.sop_instance_uid, instances.c.slide_id).where(of_series))
    }
    unclaimed = {slide_id: known[slide_id] for slide_id in sorted(set(owners.values()))}
    received = load_instances(connection, context.spool, *known)
    arrival = {instance.sop_instance_uid: place for place, instance in enumerate(received)}

    def first_arrival(scan: Scan) -> int:
        return min((arrival[level.first.sop_instance_uid] for level in scan.levels), default=0)

    # A rescan's instances are filed with the earlier scan's slide, which must not fall to the rescan.
    for scan in sorted(gather(received), key=first_arrival):
        uids = [instance.sop_instance_uid for instance in scan.instances]
        # A scan keeps the slide that already had its input, so that ids and results stay put.
        candidates = [scan_row for scan_row in unclaimed.values() if scan_row.id in {owners[uid] for uid in uids}]
        candidates.sort(key=lambda scan_row: not has_level_of(scan, scan_row.input_key))
        scan_row = (
            unclaimed.pop(candidates[0].id) if candidates else _add_sibling(context, connection, scan, known, owners)
        )
        if moved := [uid for uid in uids if owners[uid] != scan_row.id]:
            refile(connection, known, moved, scan_row.id)
        # A job sees only its own scan, and could not tell that the level fits another too.
        if shared := [instance.sop_instance_uid for instance in scan.instances if instance.skip_reason == SHARED_LEVEL]:
            leave_unread(connection, scan_row.id, shared, SHARED_LEVEL)
        _queue_if_complete(
            context, connection, scan_row, scan, is_quiet=silence.total_seconds() >= context.settings.quiet_period_s
        )
    for scan_row in unclaimed.values():
        retire(connection, scan_row.id, State.MERGED, ScanReason.LEVELS_OF_ANOTHER)


def _add_sibling(
    context: Context, connection: Connection, scan: Scan, known: dict[int, ScanRow], owners: dict[str, int]
) -> ScanRow:
    uid = (scan.levels[0].first if scan.levels else scan.instances[0]).sop_instance_uid
    host = known[owners[uid]]
    try:
        who = identity(scan.stated_header)
    except FileNotFoundError:
        who = identity_of(connection, context.spool, host)
    return scan_lifecycle.add_sibling(connection, host, who, origin_of(connection, host, uid))


def _queue_if_complete(
    context: Context, connection: Connection, scan_row: ScanRow, scan: Scan, *, is_quiet: bool
) -> None:
    if scan_row.input_key and scan.levels and not any(instance.path.exists() for instance in scan.levels[0].instances):
        # The full-size level was read and purged. A label or a smaller level that comes now changes nothing.
        _leave_as_it_is(connection, scan_row)
        return
    rule = rule_for(context.settings, scan, scan_row.sender)
    scan = scan.sized(true_mpp=rule.true_mpp, fallback_mpp=rule.mpp)
    choice = choose_model(context.settings, rule, _header_of(scan), is_whole_slide=scan.is_whole_slide)
    card = read_card(choice.folder)
    # The check of quality alone takes whatever the finest level is.
    mpp = (scan.mpp or card.mpp) if choice.refusal(card) else card.mpp
    why_incomplete = None if rule.skip else scan.why_incomplete(mpp) or why_focus_waits(scan)
    if why_incomplete and not is_quiet:
        scan_lifecycle.explain_wait(connection, scan_row, why_incomplete)
    elif is_same_input(scan, mpp, scan_row.input_key):
        _leave_as_it_is(connection, scan_row)
    else:
        incomplete = bool(why_incomplete and (scan.missing(mpp) or (scan.levels and scan.levels[0].missing)))
        scan_lifecycle.mark_complete(connection, scan_row.id, input_key(scan, mpp), incomplete=incomplete)
        enqueue(connection, scan_row.id, rule)


def _header_of(scan: Scan) -> Dataset:
    """Empty if the file is gone, which the job will report."""
    try:
        return scan.header
    except FileNotFoundError:
        return Dataset()


def _leave_as_it_is(connection: Connection, scan_row: ScanRow) -> None:
    scan_lifecycle.mark_complete(connection, scan_row.id, scan_row.input_key, incomplete=scan_row.incomplete)
    if scan_row.state == State.REANALYSIS_FAILED and ScanReason.CANNOT_QUEUE in (scan_row.reason or ""):
        scan_lifecycle.move(connection, scan_row.id, State.ANALYZED)
