"""Keeps a restored database from giving out ids that the lost one gave out after the backup."""

import logging
from datetime import UTC, datetime

from sqlalchemy import Connection, func, select, text

from worker.storage.learning_tables import diagnoses
from worker.storage.tables import MAX_ID, deliveries, now, results, review_fields, scans

log = logging.getLogger(__name__)

# The webhook and the API show their ids.
PUBLIC_TABLES = (diagnoses, scans, results, deliveries, review_fields)
# Nothing records how far the lost database had counted, and one backup may be restored twice. So ids go on from a
# count that the clock drives faster than a lab does. Changing either constant could take it backwards.
COUNT_STARTED_AT, IDS_PER_S = datetime(2025, 1, 1, tzinfo=UTC), 4
LAST_COUNT = MAX_ID - 10**8


def skip_used_ids(connection: Connection) -> None:
    count = int((now() - COUNT_STARTED_AT).total_seconds() * IDS_PER_S)
    if not 0 < count < LAST_COUNT:
        log.warning("This machine's date is %s, so ids that were given out after the backup may recur.", now().date())
        return
    for table in PUBLIC_TABLES:
        last = {"name": table.name, "id": max(count, connection.scalar(select(func.max(table.c.id))) or 0)}
        if connection.dialect.name == "postgresql":
            sequence = "pg_get_serial_sequence(:name, 'id')"
            connection.execute(text(f"SELECT setval({sequence}, GREATEST(:id, nextval({sequence})))"), last)
        elif not connection.execute(
            text("UPDATE sqlite_sequence SET seq = MAX(seq, :id) WHERE name = :name"), last
        ).rowcount:
            connection.execute(text("INSERT INTO sqlite_sequence (name, seq) VALUES (:name, :id)"), last)
