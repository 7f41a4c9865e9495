"""What an operator can do to a slide or to the queue. Each action is recorded with who took it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, exists, insert, select, true

from dicom_io.reading.scans import Scan
from pipeline.errors import HistogateError
from worker.config.routing import rule_for
from worker.context import Context
from worker.intake.folders.ledger import reschedule_refused
from worker.lifecycle import conflicts, jobs
from worker.lifecycle import deliveries as delivery_lifecycle
from worker.lifecycle import scans as scan_lifecycle
from worker.lifecycle.deliveries import (
    AWAITING_RELEASE,
    CANCELLED,
    DELIVERED,
    QUEUED,
    REFUSED,
    TO_REMOVE,
    having,
    of_scan,
)
from worker.lifecycle.instances import purge_files, read_remains
from worker.lifecycle.orphans import follow_new_name, known_rule
from worker.lifecycle.planning import plan_deliveries
from worker.operating.versions import find_held, loss_by_pick
from worker.storage.database import lock
from worker.storage.file_names import SLIDE
from worker.storage.history import record_event
from worker.storage.instances import load_instances
from worker.storage.presence import PAUSED, served_destinations
from worker.storage.reasons import DeliveryReason, ScanReason
from worker.storage.replacements import is_of_replaced_version
from worker.storage.rows import ScanRow
from worker.storage.states import UNDER_WAY, State, Status
from worker.storage.tables import deliveries, events, flags, now, results, scans

FAILURES = (State.FAILED, State.CANCELLED, State.REANALYSIS_FAILED)
UNSORTED = "more of its images have just come, and may be a rescan. Wait until the service has sorted them out."
OF_REPLACED_VERSION = "its result is that of a version that was replaced. Use reanalyze."


class ActionError(HistogateError):
    """The slide is not in a state for this."""


@dataclass(frozen=True)
class Step:
    context: Context
    connection: Connection
    scan_row: ScanRow
    # Removed once the transaction has committed.
    unused_files: list[str] = field(default_factory=list)

    @property
    def scan(self) -> Scan:
        return Scan(load_instances(self.connection, self.context.spool, self.scan_row.id))

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise ActionError(f"Slide {self.scan_row.id}: {otherwise}")

    def plan_deliveries(self) -> int:
        """To the destinations that are set now. Returns how many are new."""
        connection, scan_row = self.connection, self.scan_row
        if scan_row.result_id is None or (rule := known_rule(connection, self.context, scan_row)) is None:
            return 0
        return plan_deliveries(
            connection, self.context.settings, rule, scan_lifecycle.load_result(connection, scan_row.result_id)
        )


def may_hold_rescan(scan_row: ScanRow) -> bool:
    """A rescan is filed with the earlier scan until it is sorted out. That may never be if it could not be queued."""
    is_stuck = not scan_row.input_key and ScanReason.CANNOT_QUEUE in (scan_row.reason or "")
    return scan_row.unsettled and scan_row.is_whole_slide and scan_row.state != State.RECEIVING and not is_stuck


def act(context: Context, name: str, slide_id: int, actor: str, version: int | None = None) -> None:
    """`version` is the one that the actor saw. If the slide has changed since, nothing is done."""
    if name == "pick":
        with context.database.read() as connection:
            if held := find_held(connection, slide_id):
                loss_by_pick(context, connection, held)
    with context.database.write() as connection:
        step = Step(context, connection, scan_lifecycle.lock_series(connection, slide_id))
        if version not in (None, step.scan_row.version):
            is_done = exists().where(
                events.c.slide_id == slide_id, events.c.kind == name, events.c.detail == f"Version {version}."
            )
            step.require(connection.scalar(select(is_done)), "it has changed since you saw it. Look at it again.")
            return
        record_event(connection, name, slide_id, f"Version {step.scan_row.version}.", actor)
        ACTIONS[name](step)
        scan_lifecycle.raise_version(connection, slide_id)
    context.spool.remove(step.unused_files)


def confirm_removal(context: Context, slide_id: int, delivery_id: int, actor: str) -> None:
    """Of one object from one archive."""
    with context.database.write() as connection:
        step = Step(context, connection, scan_lifecycle.lock_scan(connection, slide_id))
        own = of_scan(slide_id) & (deliveries.c.id == delivery_id)
        if delivery_lifecycle.cancel(connection, own & having(TO_REMOVE), DeliveryReason.REMOVED):
            record_event(connection, "removed", slide_id, f"Delivery {delivery_id}.", actor)
        is_removed = delivery_lifecycle.find_deliveries(connection, own, deliveries.c.reason == DeliveryReason.REMOVED)
        step.require(is_removed, f"its delivery {delivery_id} is not listed for removal.")


def set_paused(context: Context, paused: bool, actor: str) -> None:
    with context.database.write() as connection:
        lock(connection, PAUSED)
        connection.execute(delete(flags).where(flags.c.name == PAUSED))
        if paused:
            connection.execute(insert(flags).values(name=PAUSED))
        record_event(connection, "pause" if paused else "resume", actor=actor)


def try_now(context: Context, actor: str, destination: str | None = None, delivery_id: int | None = None) -> None:
    """Of the deliveries that wait for their next try: all, one destination's, or one."""
    which = true() if destination is None else deliveries.c.destination == destination
    which &= true() if delivery_id is None else deliveries.c.id == delivery_id
    with context.database.write() as connection:
        if count := delivery_lifecycle.hurry(connection, which):
            detail = f"Delivery {delivery_id}." if delivery_id else f"Deliveries: {count}."
            record_event(connection, "try now", detail=detail, actor=actor)


def retryable_slides(context: Context) -> list[int]:
    failed = select(scans.c.id).where(scans.c.state.in_(FAILURES))
    refused = select(results.c.slide_id).join(deliveries).where(having(REFUSED))
    with context.database.read() as connection:
        return sorted(connection.scalars(failed.union(refused)))


def retry(step: Step) -> None:
    resent = _rescue_orphans(step) + delivery_lifecycle.send_again(
        step.connection, of_scan(step.scan_row.id) & having(REFUSED, QUEUED)
    )
    if step.scan_row.state in (*FAILURES, State.CONFLICT):
        reanalyze(step)
    else:
        step.require(resent, "nothing has failed. Use reanalyze or resend.")


def reanalyze(step: Step) -> None:
    scan_row = step.scan_row
    step.require(scan_row.state != State.CONFLICT, "it is held. Use pick or discard.")
    step.require(scan_row.is_in_use, "it was discarded. Send it again.")
    step.require(scan_row.state not in UNDER_WAY, f"it is still {scan_row.state}.")
    if reschedule_refused(step.connection, scan_row.id, now()):
        return
    scan = step.scan
    instances = [instance for level in scan.levels for instance in level.instances]
    step.require(
        scan.instances and not scan_row.purged_at and all(instance.path.exists() for instance in instances),
        ScanReason.PURGED,
    )
    if scan_row.unsettled and not scan_row.input_key:
        # The sweep has yet to sort out its instances, and would queue it a second time.
        scan_lifecycle.move(step.connection, scan_row.id, State.RECEIVING)
    else:
        jobs.enqueue(step.connection, scan_row.id, rule_for(step.context.settings, scan, scan_row.sender))


def cancel(step: Step) -> None:
    connection, scan_row = step.connection, step.scan_row
    if scan_row.state in (State.QUEUED, State.RUNNING, State.REANALYSIS_FAILED):
        is_replaced = is_of_replaced_version(connection, scan_row.result_id)
        step.require(not (is_replaced and scan_row.state == State.REANALYSIS_FAILED), OF_REPLACED_VERSION)
        jobs.cancel_jobs(connection, scan_row.id)
        scan_lifecycle.end_without_result(connection, scan_row.id, State.CANCELLED, ScanReason.CANCELLED)
        if is_replaced:
            scan_lifecycle.end_without_result(connection, scan_row.id, State.FAILED, ScanReason.PICK_NOT_ANALYZED)
    else:
        given_up = delivery_lifecycle.cancel(
            connection, of_scan(scan_row.id) & having(REFUSED), DeliveryReason.GIVEN_UP
        )
        step.require(given_up, "it is neither queued nor running.")


def urgent(step: Step) -> None:
    step.require(step.scan_row.state in UNDER_WAY, f"it is already {step.scan_row.state.status}.")
    jobs.mark_urgent(step.connection, step.scan_row.id)


def resend(step: Step) -> None:
    connection, scan_row = step.connection, step.scan_row
    step.require(scan_row.state.status == Status.ANALYZED, "it has no report to send.")
    assert scan_row.result_id
    result = scan_lifecycle.load_result(connection, scan_row.result_id)
    step.require(not result.undeliverable, result.undeliverable or "")
    step.require(not is_of_replaced_version(connection, result.id), OF_REPLACED_VERSION)
    scan_lifecycle.allow_delivery(connection, scan_row.id)
    served = served_destinations(connection, step.context.settings)
    own = deliveries.c.result_id == result.id
    # While the service is stopped, a command knows only which destinations the service found to be gone.
    own &= (
        deliveries.c.destination.in_(served)
        if served
        else deliveries.c.reason.is_distinct_from(DeliveryReason.ORPHANED)
    )
    is_at_hand = deliveries.c.artifact != SLIDE if scan_row.purged_at else true()
    delivery_lifecycle.offer_again(connection, own & is_at_hand)
    delivery_lifecycle.send_again(connection, own & having(DELIVERED, REFUSED, QUEUED, CANCELLED) & is_at_hand)
    step.plan_deliveries()
    step.require(
        delivery_lifecycle.find_deliveries(connection, own), "no destination in these settings takes its report."
    )


def release(step: Step) -> None:
    step.require(step.scan_row.state.status == Status.ANALYZED, "it has no current report.")
    assert step.scan_row.result_id
    step.require(delivery_lifecycle.release(step.connection, step.scan_row.result_id), "no report waits for a release.")


def decline(step: Step) -> None:
    waiting = of_scan(step.scan_row.id) & having(AWAITING_RELEASE)
    declined = delivery_lifecycle.cancel(step.connection, waiting, DeliveryReason.DECLINED)
    step.require(declined, "no report waits for a release.")


def removed(step: Step) -> None:
    listed = of_scan(step.scan_row.id) & having(TO_REMOVE)
    step.require(
        delivery_lifecycle.cancel(step.connection, listed, DeliveryReason.REMOVED),
        "no report is listed for removal.",
    )


def discard(step: Step) -> None:
    connection, scan_row = step.connection, step.scan_row
    step.require(
        scan_row.state in (*FAILURES, State.CONFLICT) or (scan_row.incomplete and scan_row.state not in UNDER_WAY),
        "it is not held, failed or incomplete.",
    )
    step.require(not may_hold_rescan(scan_row), UNSORTED)
    if scan_row.result_id is None:
        reschedule_refused(connection, scan_row.id, None)
        step.unused_files.extend(conflicts.retire(connection, scan_row.id, State.DISCARDED, ScanReason.DISCARDED))
        return
    step.require(not scan_row.unsettled, UNSORTED)
    if scan_row.state == State.REANALYSIS_FAILED:
        scan_lifecycle.move(connection, scan_row.id, State.ANALYZED)
    remains = read_remains(connection, step.scan.instances)
    purge_files(connection, scan_row.id, remains)
    step.unused_files.extend(remains)


def pick(step: Step) -> None:
    step.require(step.scan_row.state == State.CONFLICT, "it is not held.")
    of_other_series = scans.c.id == step.scan_row.held_against_id, scans.c.source != step.scan_row.source
    for other_version in filter(may_hold_rescan, scan_lifecycle.find_scans(step.connection, *of_other_series)):
        raise ActionError(f"Slide {other_version.id}: {UNSORTED}")
    loss = loss_by_pick(step.context, step.connection, step.scan_row)
    step.require(not loss, f"picking it would delete good pixels. {loss}")
    step.unused_files.extend(conflicts.pick(step.connection, step.context.spool, step.scan_row))


def _rescue_orphans(step: Step) -> int:
    """Hands deliveries whose destination is gone to those that are set now. Returns how many are new."""
    connection, settings = step.connection, step.context.settings
    served = served_destinations(connection, settings)
    unserved = of_scan(step.scan_row.id) & having(REFUSED, QUEUED) & deliveries.c.destination.not_in(served)
    # While the service is stopped, a command does not know the destinations that it gets by --send-to.
    orphaned = unserved if served else unserved & (deliveries.c.reason == DeliveryReason.ORPHANED)
    for name in {delivery.destination for delivery in delivery_lifecycle.find_deliveries(connection, orphaned)}:
        follow_new_name(connection, step.context, name, orphaned)
    if not (orphans := delivery_lifecycle.find_deliveries(connection, orphaned)):
        return 0
    planned = step.plan_deliveries()
    step.require(
        planned,
        f"its destination {orphans[0].destination} is no longer set, and no new one in these settings takes its "
        "report. Put it back, or give the delivery up with cancel.",
    )
    delivery_lifecycle.cancel(connection, orphaned, DeliveryReason.REROUTED)
    return planned


ACTIONS: dict[str, Callable[[Step], None]] = {
    action.__name__: action
    for action in (retry, reanalyze, cancel, urgent, resend, release, decline, pick, discard, removed)
}
