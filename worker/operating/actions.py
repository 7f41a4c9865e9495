"""What an operator can do to a slide or to the queue. Each action is recorded with who took it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, exists, insert, select, true

from dicom_io.reading.scans import Scan
from pipeline.errors import HistogateError
from worker.config.routing import rule_for
from worker.context import Site
from worker.intake.completion import CANNOT_QUEUE
from worker.intake.folders.ledger import reschedule_refused
from worker.lifecycle import conflicts, jobs, scans
from worker.lifecycle import deliveries as delivery_rows
from worker.lifecycle.deliveries import CANCELLED, DELIVERED, QUEUED, REFUSED, TO_REMOVE, having, of_scan
from worker.lifecycle.instances import purge_files, read_remains
from worker.lifecycle.orphans import ORPHANED, follow_new_name, known_rule
from worker.lifecycle.planning import plan_deliveries
from worker.storage.database import lock
from worker.storage.file_names import SLIDE
from worker.storage.history import record_event
from worker.storage.instances import load_instances
from worker.storage.presence import PAUSED, served_destinations
from worker.storage.replacements import is_of_replaced_version
from worker.storage.rows import ScanRow
from worker.storage.states import UNDER_WAY, State, Status
from worker.storage.tables import deliveries, events, flags, now, results, slides

FAILURES = (State.FAILED, State.CANCELLED, State.REANALYSIS_FAILED)
GIVEN_UP = "An operator gave it up."
UNSORTED = "more of its images have just come, and may be a rescan. Wait until the service has sorted them out."
OF_REPLACED_VERSION = "its result is that of a version that was replaced. Use reanalyze."


class ActionError(HistogateError):
    """The slide is not in a state for this."""


@dataclass(frozen=True)
class Step:
    site: Site
    connection: Connection
    slide: ScanRow
    # Removed once the transaction has committed.
    unused_files: list[str] = field(default_factory=list)

    @property
    def scan(self) -> Scan:
        return Scan(load_instances(self.connection, self.site.spool, self.slide.id))

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise ActionError(f"Slide {self.slide.id}: {otherwise}")

    def plan_deliveries(self) -> int:
        """To the destinations that are set now. Returns how many are new."""
        connection, slide = self.connection, self.slide
        if slide.result_id is None or (rule := known_rule(connection, self.site, slide)) is None:
            return 0
        return plan_deliveries(connection, self.site.settings, rule, scans.load_result(connection, slide.result_id))


def may_hold_rescan(slide: ScanRow) -> bool:
    """A rescan is filed with the earlier scan until it is sorted out. That may never be if it could not be queued."""
    is_stuck = not slide.input_key and CANNOT_QUEUE in (slide.reason or "")
    return slide.unsettled and slide.is_whole_slide and slide.state != State.RECEIVING and not is_stuck


def act(site: Site, name: str, slide_id: int, actor: str, version: int | None = None) -> None:
    """`version` is the one that the actor saw. If the slide has changed since, nothing is done."""
    with site.database.write() as connection:
        step = Step(site, connection, scans.lock_series(connection, slide_id))
        if version not in (None, step.slide.version):
            is_done = exists().where(
                events.c.slide_id == slide_id, events.c.kind == name, events.c.detail == f"Version {version}."
            )
            step.require(connection.scalar(select(is_done)), "it has changed since you saw it. Look at it again.")
            return
        record_event(connection, name, slide_id, f"Version {step.slide.version}.", actor)
        ACTIONS[name](step)
        scans.raise_version(connection, slide_id)
    site.spool.remove(step.unused_files)


def confirm_removal(site: Site, slide_id: int, delivery_id: int, actor: str) -> None:
    """Of one object from one archive."""
    with site.database.write() as connection:
        step = Step(site, connection, scans.lock_scan(connection, slide_id))
        own = of_scan(slide_id) & (deliveries.c.id == delivery_id)
        if delivery_rows.cancel(connection, own & having(TO_REMOVE), delivery_rows.REMOVED):
            record_event(connection, "removed", slide_id, f"Delivery {delivery_id}.", actor)
        is_removed = delivery_rows.find_deliveries(connection, own, deliveries.c.reason == delivery_rows.REMOVED)
        step.require(is_removed, f"its delivery {delivery_id} is not listed for removal.")


def set_paused(site: Site, paused: bool, actor: str) -> None:
    with site.database.write() as connection:
        lock(connection, PAUSED)
        connection.execute(delete(flags).where(flags.c.name == PAUSED))
        if paused:
            connection.execute(insert(flags).values(name=PAUSED))
        record_event(connection, "pause" if paused else "resume", actor=actor)


def retryable_slides(site: Site) -> list[int]:
    failed = select(slides.c.id).where(slides.c.state.in_(FAILURES))
    refused = select(results.c.slide_id).join(deliveries).where(having(REFUSED))
    with site.database.read() as connection:
        return sorted(connection.scalars(failed.union(refused)))


def retry(step: Step) -> None:
    resent = _rescue_orphans(step) + delivery_rows.send_afresh(
        step.connection, of_scan(step.slide.id) & having(REFUSED, QUEUED)
    )
    if step.slide.state in (*FAILURES, State.CONFLICT):
        reanalyze(step)
    else:
        step.require(resent, "nothing has failed. Use reanalyze or resend.")


def reanalyze(step: Step) -> None:
    slide = step.slide
    step.require(slide.state != State.CONFLICT, "it is held. Use pick or discard.")
    step.require(slide.is_in_use, "it was discarded. Send it again.")
    step.require(slide.state not in UNDER_WAY, f"it is still {slide.state}.")
    if reschedule_refused(step.connection, slide.id, now()):
        return
    scan = step.scan
    parts = [part for level in scan.levels for part in level.parts]
    step.require(scan.instances and not slide.purged_at and all(part.path.exists() for part in parts), jobs.PURGED)
    if slide.unsettled and not slide.input_key:
        # The sweep has yet to sort out its instances, and would queue it a second time.
        scans.move(step.connection, slide.id, State.RECEIVING)
    else:
        jobs.enqueue(step.connection, slide.id, rule_for(step.site.settings, scan, slide.sender))


def cancel(step: Step) -> None:
    connection, slide = step.connection, step.slide
    if slide.state in (State.QUEUED, State.RUNNING, State.REANALYSIS_FAILED):
        is_replaced = is_of_replaced_version(connection, slide.result_id)
        step.require(not (is_replaced and slide.state == State.REANALYSIS_FAILED), OF_REPLACED_VERSION)
        jobs.cancel_jobs(connection, slide.id)
        scans.end_without_result(connection, slide.id, State.CANCELLED, "An operator cancelled the analysis.")
        if is_replaced:
            scans.end_without_result(connection, slide.id, State.FAILED, "The picked version was not analyzed.")
    else:
        given_up = delivery_rows.cancel(connection, of_scan(slide.id) & having(REFUSED), GIVEN_UP)
        step.require(given_up, "it is neither queued nor running.")


def urgent(step: Step) -> None:
    step.require(step.slide.state in UNDER_WAY, f"it is already {step.slide.state.status}.")
    jobs.mark_urgent(step.connection, step.slide.id)


def resend(step: Step) -> None:
    connection, slide = step.connection, step.slide
    step.require(slide.state.status == Status.ANALYZED, "it has no report to send.")
    assert slide.result_id
    result = scans.load_result(connection, slide.result_id)
    step.require(not result.undeliverable, result.undeliverable or "")
    step.require(not is_of_replaced_version(connection, result.id), OF_REPLACED_VERSION)
    scans.allow_delivery(connection, slide.id)
    served = served_destinations(connection, step.site.settings)
    own = deliveries.c.result_id == result.id
    # While the service is stopped, a command knows only which destinations the service found to be gone.
    own &= deliveries.c.destination.in_(served) if served else deliveries.c.reason.is_distinct_from(ORPHANED)
    is_at_hand = deliveries.c.artifact != SLIDE if slide.purged_at else true()
    delivery_rows.send_afresh(connection, own & having(DELIVERED, REFUSED, QUEUED, CANCELLED) & is_at_hand)
    step.plan_deliveries()
    step.require(delivery_rows.find_deliveries(connection, own), "no destination in these settings takes its report.")


def release(step: Step) -> None:
    step.require(step.slide.state.status == Status.ANALYZED, "it has no current report.")
    assert step.slide.result_id
    step.require(delivery_rows.release(step.connection, step.slide.result_id), "no report waits for a release.")


def removed(step: Step) -> None:
    listed = of_scan(step.slide.id) & having(TO_REMOVE)
    step.require(
        delivery_rows.cancel(step.connection, listed, delivery_rows.REMOVED), "no report is listed for removal."
    )


def discard(step: Step) -> None:
    connection, slide = step.connection, step.slide
    step.require(
        slide.state in (*FAILURES, State.CONFLICT) or (slide.incomplete and slide.state not in UNDER_WAY),
        "it is not held, failed or incomplete.",
    )
    step.require(not may_hold_rescan(slide), UNSORTED)
    if slide.result_id is None:
        reschedule_refused(connection, slide.id, None)
        step.unused_files.extend(conflicts.retire(connection, slide.id, State.DISCARDED, "An operator discarded it."))
        return
    step.require(not slide.unsettled, UNSORTED)
    if slide.state == State.REANALYSIS_FAILED:
        scans.move(connection, slide.id, State.ANALYZED)
    remains = read_remains(connection, step.scan.instances)
    purge_files(connection, slide.id, remains)
    step.unused_files.extend(remains)


def pick(step: Step) -> None:
    step.require(step.slide.state == State.CONFLICT, "it is not held.")
    of_other_series = slides.c.id == step.slide.held_against_id, slides.c.source != step.slide.source
    for rival in filter(may_hold_rescan, scans.find_scans(step.connection, *of_other_series)):
        raise ActionError(f"Slide {rival.id}: {UNSORTED}")
    step.unused_files.extend(conflicts.pick(step.connection, step.site.spool, step.slide))


def _rescue_orphans(step: Step) -> int:
    """Hands deliveries whose destination is gone to those that are set now. Returns how many are new."""
    connection, settings = step.connection, step.site.settings
    served = served_destinations(connection, settings)
    unserved = of_scan(step.slide.id) & having(REFUSED, QUEUED) & deliveries.c.destination.not_in(served)
    # While the service is stopped, a command does not know the destinations that it gets by --send-to.
    orphaned = unserved if served else unserved & (deliveries.c.reason == ORPHANED)
    for name in {delivery.destination for delivery in delivery_rows.find_deliveries(connection, orphaned)}:
        follow_new_name(connection, step.site, name, orphaned)
    if not (orphans := delivery_rows.find_deliveries(connection, orphaned)):
        return 0
    planned = step.plan_deliveries()
    step.require(
        planned,
        f"its destination {orphans[0].destination} is no longer set, and no new one in these settings takes its "
        "report. Put it back, or give the delivery up with cancel.",
    )
    delivery_rows.cancel(connection, orphaned, "Another destination took its place.")
    return planned


ACTIONS: dict[str, Callable[[Step], None]] = {
    action.__name__: action for action in (retry, reanalyze, cancel, urgent, resend, release, pick, discard, removed)
}
