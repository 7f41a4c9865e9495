"""A pick can put other images into a scan. Its history says when, and so which version a result describes."""

from sqlalchemy import Connection, exists, func, select

from worker.storage.tables import events, results

REPLACED = "replaced"
_OF_ITS_SCAN = events.c.slide_id == results.c.slide_id, events.c.kind == REPLACED
# Results of one scan that agree in this were made from the same version.
EARLIER_REPLACEMENTS = (
    select(func.count())
    .select_from(events)
    .where(*_OF_ITS_SCAN, events.c.at < results.c.created_at)
    .correlate(results)
    .scalar_subquery()
)


def is_of_replaced_version(connection: Connection, result_id: int | None) -> bool:
    since = exists().where(results.c.id == result_id, *_OF_ITS_SCAN, events.c.at >= results.c.created_at)
    return bool(connection.scalar(select(since)))


def replacement_count(connection: Connection, slide_id: int) -> int:
    return connection.scalar(select(func.count()).where(events.c.slide_id == slide_id, events.c.kind == REPLACED)) or 0
