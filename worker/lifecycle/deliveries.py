"""The life of a delivery: when it may leave, and what became of it."""

import logging
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, exists, or_, select, true

from dicom_io.network.dimse.commitment import Commitment
from worker.config.sections import WEBHOOK
from worker.config.settings import Settings
from worker.context import Context
from worker.lifecycle.claims import Machine, due_in
from worker.lifecycle.leases import backoff_s
from worker.lifecycle.scans import IN_USE, lock_scan, lock_series, raise_version
from worker.storage.file_names import SLIDE
from worker.storage.history import record_event
from worker.storage.reasons import DeliveryReason, ReviewReason
from worker.storage.replacements import is_of_replaced_version
from worker.storage.rows import Delivery, ScanRow
from worker.storage.states import ACTIVE, UNDER_WAY, DeliveryStatus, State
from worker.storage.tables import deliveries, now, results, scans

log = logging.getLogger(__name__)

AWAITING_RELEASE, QUEUED, RUNNING, DELIVERED, REFUSED, CANCELLED, TO_REMOVE = DeliveryStatus
TRANSITIONS = {
    AWAITING_RELEASE: {AWAITING_RELEASE, QUEUED, CANCELLED, TO_REMOVE},
    QUEUED: {AWAITING_RELEASE, QUEUED, RUNNING, DELIVERED, REFUSED, CANCELLED, TO_REMOVE},
    RUNNING: {QUEUED, DELIVERED, REFUSED, CANCELLED, TO_REMOVE},
    DELIVERED: {QUEUED, TO_REMOVE},
    REFUSED: {AWAITING_RELEASE, QUEUED, CANCELLED, TO_REMOVE},
    CANCELLED: {AWAITING_RELEASE, QUEUED, TO_REMOVE},
    TO_REMOVE: {CANCELLED},
}
DELIVERIES = Machine(deliveries, Delivery, TRANSITIONS)

MAX_REFUSALS = 3
# Any attempt may have arrived, even one that seemed to fail.
MAY_HAVE_ARRIVED = deliveries.c.started_at.is_not(None)


def of_scan(scan_id: int) -> ColumnElement[bool]:
    return deliveries.c.result_id.in_(select(results.c.id).where(results.c.slide_id == scan_id))


def having(*statuses: str) -> ColumnElement[bool]:
    return deliveries.c.status.in_(statuses)


def may_be_in_an_archive(scan_id: int) -> ColumnElement[bool]:
    return of_scan(scan_id) & MAY_HAVE_ARRIVED & (deliveries.c.destination != WEBHOOK)


def find_deliveries(connection: Connection, *which: ColumnElement[bool]) -> list[Delivery]:
    return list(map(Delivery.from_row, connection.execute(select(deliveries).where(*which).order_by(deliveries.c.id))))


@cache
def has_its_turn() -> ColumnElement[bool]:
    """A delivery waits for the images that it cites and for its series' earlier results, and during any doubt."""
    result, scan, sibling, held = results.alias(), scans.alias(), scans.alias(), scans.alias()
    earlier_result, earlier = results.alias(), deliveries.alias()
    of_series = and_(result.c.id == deliveries.c.result_id, scan.c.id == result.c.slide_id)
    of_series &= sibling.c.source == scan.c.source
    is_in_doubt = or_(
        sibling.c.state == State.CONFLICT,
        (sibling.c.id == scan.c.id) & scan.c.state.in_(UNDER_WAY),
        exists().where(held.c.held_against_id == sibling.c.id).correlate(sibling),
    )
    goes_first = and_(
        earlier.c.destination == deliveries.c.destination,
        earlier.c.status.in_(ACTIVE),
        # One that only waits for the archive's commitment has arrived.
        earlier.c.transaction_uid.is_(None) | (earlier.c.status == RUNNING),
        (earlier.c.result_id < deliveries.c.result_id)
        | and_(
            earlier.c.result_id == deliveries.c.result_id, earlier.c.artifact == SLIDE, deliveries.c.artifact != SLIDE
        ),
    )
    of_sibling = earlier_result.c.slide_id == sibling.c.id, earlier.c.result_id == earlier_result.c.id
    # IS TRUE keeps the database from walking a destination's whole backlog for each row.
    return ~exists().where(of_series, is_in_doubt) & ~exists().where(of_series, *of_sibling, goes_first.is_(true()))


def claim_delivery(connection: Connection, delivery_id: int, worker: str, lease_s: float) -> Delivery | None:
    own = deliveries.c.id == delivery_id
    if (scan_id := connection.scalar(select(results.c.slide_id).join(deliveries).where(own))) is None:
        return None
    lock_series(connection, scan_id)
    if not connection.scalar(select(deliveries.c.id).where(own, has_its_turn())):
        return None
    return DELIVERIES.claim(connection, own, worker, lease_s)


def renew_delivery(connection: Connection, delivery: Delivery, lease_s: float) -> None:
    DELIVERIES.renew(connection, delivery, lease_s)


def note_transaction(connection: Connection, delivery: Delivery, lease_s: float, transaction_uid: str) -> None:
    DELIVERIES.renew(connection, delivery, lease_s, transaction_uid=transaction_uid)


def mark_delivered(connection: Connection, delivery: Delivery) -> None:
    _end_attempt(connection, delivery, DELIVERIES.still_held(delivery), DELIVERED, None, finished_at=now())


def await_commitment(connection: Connection, delivery: Delivery, wait_s: float) -> None:
    """Without an answer by then, it is sent again."""
    reason = DeliveryReason.AWAITING_COMMITMENT
    _end_attempt(connection, delivery, DELIVERIES.still_held(delivery), QUEUED, reason, **due_in(wait_s))


def retry_delivery(
    connection: Connection, settings: Settings, delivery: Delivery, cause: str, *, refused: bool = False
) -> None:
    """An outage is waited out without limit. Only repeated refusals end a delivery."""
    own, refusals = DELIVERIES.still_held(delivery), delivery.refusals + refused
    if refusals >= MAX_REFUSALS:
        _end_attempt(connection, delivery, own, REFUSED, cause, refusals=refusals, finished_at=now())
    else:
        later = due_in(backoff_s(settings, delivery.attempts))
        _end_attempt(connection, delivery, own, QUEUED, cause, refusals=refusals, transaction_uid=None, **later)


def record_commitment(context: Context, answer: Commitment) -> None:
    """A transaction covers one object. If the archive did not commit it, it is sent again when due."""
    asked = (deliveries.c.transaction_uid == answer.transaction_uid) & having(*ACTIVE)
    with context.database.write() as connection:
        for delivery in find_deliveries(connection, asked):
            if answer.committed_uids:
                _end_attempt(connection, delivery, asked, DELIVERED, None, finished_at=now())
            else:
                later = due_in(backoff_s(context.settings, delivery.attempts))
                cause = DeliveryReason.NOT_COMMITTED
                _end_attempt(connection, delivery, asked, QUEUED, cause, transaction_uid=None, **later)


def send_again(connection: Connection, which: ColumnElement[bool]) -> int:
    untried = {"reason": None, "refusals": 0, "attempts": 0, "finished_at": None, "transaction_uid": None}
    return len(DELIVERIES.move(connection, which, QUEUED, **untried, **due_in(0)))


def release(connection: Connection, result_id: int) -> int:
    which = (deliveries.c.result_id == result_id) & having(AWAITING_RELEASE)
    return len(DELIVERIES.move(connection, which, QUEUED, reason=None, created_at=now(), **due_in(0)))


def hurry(connection: Connection, which: ColumnElement[bool]) -> int:
    """Ends the wait for the next try. The cause of the last failure stands until a try succeeds."""
    waiting = select(deliveries.c.id).where(which, having(QUEUED), deliveries.c.due_at > now())
    # Locked rows are being changed, and waiting for them could deadlock.
    free = deliveries.c.id.in_(waiting.with_for_update(skip_locked=True).correlate(None))
    return len(DELIVERIES.move(connection, free, QUEUED, **due_in(0)))


def offer_again(connection: Connection, which: ColumnElement[bool]) -> None:
    """What a reviewer has declined leaves only if a reviewer releases it."""
    declined = which & having(CANCELLED) & (deliveries.c.reason == DeliveryReason.DECLINED)
    DELIVERIES.move(connection, declined, AWAITING_RELEASE, reason=ReviewReason.WAS_DECLINED, created_at=now())


def hold_for_review(connection: Connection, scan_id: int, reason: str) -> None:
    which = of_scan(scan_id) & having(AWAITING_RELEASE, QUEUED, REFUSED) & (deliveries.c.destination != WEBHOOK)
    if DELIVERIES.move(connection, which, AWAITING_RELEASE, reason=reason):
        # Whoever releases it must have seen the reason.
        raise_version(connection, scan_id)


def stop_running(connection: Connection) -> None:
    """For a database that no worker uses. They are queued again, unless they are superseded."""
    current = select(scans.c.result_id).where(IN_USE)
    DELIVERIES.move(connection, having(RUNNING) & deliveries.c.result_id.in_(current), QUEUED)
    cancel(connection, having(RUNNING), DeliveryReason.SUPERSEDED)


def cancel(connection: Connection, which: ColumnElement[bool], reason: str) -> int:
    return len(DELIVERIES.move(connection, which, CANCELLED, reason=reason))


def cancel_unsent(connection: Connection, scan_id: int, reason: str) -> None:
    """One that is on its way ends by itself, and the next result's waits for that."""
    cancel(connection, of_scan(scan_id) & having(AWAITING_RELEASE, QUEUED, REFUSED), reason)


def list_for_removal(connection: Connection, scan_id: int, advice: str) -> None:
    DELIVERIES.move(connection, may_be_in_an_archive(scan_id), TO_REMOVE, reason=advice)


def _end_attempt(
    connection: Connection,
    delivery: Delivery,
    which: ColumnElement[bool],
    status: DeliveryStatus,
    reason: str | None,
    **columns: Any,
) -> None:
    if (scan := _lock_scan_of(connection, delivery)) is None:
        return
    is_current = scan.is_in_use and scan.result_id == delivery.result_id
    if status != DELIVERED and (not is_current or is_of_replaced_version(connection, delivery.result_id)):
        status, reason = CANCELLED, DeliveryReason.SUPERSEDED
    is_moved = DELIVERIES.move(connection, which, status, reason=reason, **columns)
    # Hours of one outage would otherwise bury the slide's history.
    if is_moved and (status != QUEUED or reason != delivery.reason):
        detail = f"{delivery.artifact} to {delivery.destination}. {reason or ''}".strip()
        record_event(connection, f"delivery {status}", scan.id, detail)
        log.info("Slide %s, %s: %s", scan.id, status, detail)


def _lock_scan_of(connection: Connection, delivery: Delivery) -> ScanRow | None:
    """None if it was erased meanwhile."""
    scan_id = connection.scalar(select(results.c.slide_id).where(results.c.id == delivery.result_id))
    return lock_scan(connection, scan_id) if scan_id else None
