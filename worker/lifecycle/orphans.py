"""Deliveries whose destination is no longer in the settings. No worker would ever take them."""

import re

from sqlalchemy import ColumnElement, Connection, exists, select, update

from dicom_io.reading.scans import Scan
from worker.config.routing import rule_for
from worker.config.sections import Rule
from worker.context import Context
from worker.lifecycle.claims import due_in
from worker.lifecycle.deliveries import DELIVERIES, QUEUED, REFUSED, having, of_scan, send_again
from worker.lifecycle.scans import find_scans
from worker.storage.instances import load_instances
from worker.storage.presence import served_destinations
from worker.storage.reasons import DeliveryReason
from worker.storage.rows import ScanRow
from worker.storage.states import OPEN_DELIVERIES
from worker.storage.tables import deliveries, now, results, scans


def rescue_orphans(context: Context) -> None:
    """For the service, which alone knows all destinations. Orphans follow a corrected port, or are refused."""
    names = context.settings.destination_names
    was_orphaned = having(REFUSED) & (deliveries.c.reason == DeliveryReason.ORPHANED)
    with context.database.read() as connection:
        waiting = connection.execute(
            select(deliveries.c.destination, was_orphaned).where(having(*OPEN_DELIVERIES)).distinct()
        ).all()
        served = served_destinations(connection, context.settings)
    for name, is_refused in waiting:
        own = deliveries.c.destination == name
        if name in names and is_refused:
            with context.database.write() as connection:
                send_again(connection, own & was_orphaned)
        elif name not in served:
            with context.database.write() as connection:
                # Finding a slide's rule reads its header, which every sweep must not do again.
                statuses = [QUEUED] if context.settings.rules else OPEN_DELIVERIES
                follow_new_name(connection, context, name, having(*statuses))
                DELIVERIES.move(
                    connection, own & having(QUEUED), REFUSED, reason=DeliveryReason.ORPHANED, finished_at=now()
                )


def follow_new_name(connection: Connection, context: Context, old: str, which: ColumnElement[bool]) -> None:
    """A destination from `send_to` is named after its address, so a corrected port renames it.

    It may also be another archive on that host, so a report follows only where its rule lets it go.
    """
    # Removing the password from a name that had been cut short left only its start, and an ellipsis.
    fitting = [
        name
        for name in context.settings.destination_names[: len(context.settings.send_to)]
        if (name.startswith(old[:-1]) if old.endswith("…") else _without_port(name) == _without_port(old))
    ]
    if len(fitting) != 1:
        return
    twin = deliveries.alias()
    has_twin = exists().where(
        twin.c.result_id == deliveries.c.result_id,
        twin.c.artifact == deliveries.c.artifact,
        twin.c.destination == fitting[0],
    )
    own = (deliveries.c.destination == old) & which & ~has_twin
    for scan_row in find_scans(connection, scans.c.id.in_(select(results.c.slide_id).join(deliveries).where(own))):
        rule = known_rule(connection, context, scan_row)
        if rule and (rule.destinations is None or fitting[0] in rule.destinations):
            connection.execute(
                update(deliveries).where(own, of_scan(scan_row.id)).values(destination=fitting[0], **due_in(0))
            )


def known_rule(connection: Connection, context: Context, scan_row: ScanRow) -> Rule | None:
    """Without its header the slide's rule is unknown, and with it the destinations that it may reach."""
    if not context.settings.rules:
        return Rule(name="")
    scan = Scan(load_instances(connection, context.spool, scan_row.id))
    return (
        rule_for(context.settings, scan, scan_row.sender)
        if scan.levels and scan.levels[0].first.path.exists()
        else None
    )


def _without_port(name: str) -> str:
    return re.sub(r":\d+(?=-|$)", "", name)
