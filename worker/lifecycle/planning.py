"""Which deliveries a result gets."""

from sqlalchemy import Connection, func, insert, select

from worker.config.sections import WEBHOOK, Rule
from worker.config.settings import Settings
from worker.lifecycle.deliveries import MAY_HAVE_ARRIVED, of_scan
from worker.lifecycle.scans import IN_USE, lock_scan
from worker.storage.file_names import HEAT_MAP, REPORT, SLIDE, SUMMARY
from worker.storage.replacements import is_of_replaced_version
from worker.storage.rows import Result
from worker.storage.states import DeliveryStatus
from worker.storage.tables import deliveries, output_files, scans

ARTIFACT_OF_OUTPUT = {"slide": SLIDE, "report": REPORT, "heat_map": HEAT_MAP, "summary": SUMMARY}


def plan_deliveries(connection: Connection, settings: Settings, rule: Rule, result: Result) -> int:
    """Each artifact is its own delivery, so an archive that refuses the heat map still gets the report.

    Returns how many were added.
    """
    if is_of_replaced_version(connection, result.id):
        return 0
    wanted = settings.destination_names if rule.destinations is None else rule.destinations
    scan = lock_scan(connection, result.slide_id)
    # A doubt about one scan holds for the others in its series.
    doubt = connection.scalar(select(func.max(scans.c.review_reason)).where(scans.c.source == scan.source, IN_USE))
    at_hand = set(connection.scalars(select(output_files.c.name).where(output_files.c.result_id == result.id)))
    if REPORT in at_hand and not scan.purged_at:
        at_hand.add(SLIDE)
    # Whatever verdicts it takes, an archive must not be left with a report that no longer holds.
    sent = select(deliveries.c.destination).where(of_scan(scan.id), MAY_HAVE_ARRIVED)
    to_correct = set(connection.scalars(sent))
    planned = [(WEBHOOK, "notice", DeliveryStatus.QUEUED)] if settings.webhook else []
    for destination in settings.archives if scan.deliver else ():
        is_taken = result.verdict in destination.verdicts and (result.needs_rescan or not destination.only_rescans)
        if destination.name in wanted and (is_taken or destination.name in to_correct):
            status = DeliveryStatus.AWAITING_RELEASE if destination.needs_release or doubt else DeliveryStatus.QUEUED
            planned += [
                (destination.name, artifact, status)
                for output, artifact in ARTIFACT_OF_OUTPUT.items()
                if output in destination.outputs and output in rule.outputs and artifact in at_hand
            ]
    known = set(
        connection.execute(select(*deliveries.c["destination", "artifact"]).where(deliveries.c.result_id == result.id))
    )
    added = [(name, artifact, status) for name, artifact, status in planned if (name, artifact) not in known]
    for name, artifact, status in added:
        reason = doubt if status == DeliveryStatus.AWAITING_RELEASE else None
        own = {"result_id": result.id, "destination": name, "artifact": artifact}
        connection.execute(insert(deliveries), {**own, "status": status, "reason": reason})
    return len(added)
