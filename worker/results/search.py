"""Finds the slides that match some filters, in order, without reading the others.

Both databases guess badly here: a patient's few slides, or a month's, may lie anywhere in the worklist's order.
So the plan is made here. If one filter matches few slides, they are fetched and sorted. Otherwise matches are
plentiful, and an index is walked in order until the page is full.
"""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnCollection, ColumnElement, Connection, Select, and_, or_, select, true, tuple_

from worker.results.filters import BAD_CURSOR, FilterError, Filters
from worker.storage.learning_tables import slide_diagnoses
from worker.storage.tables import (
    ANOMALOUS_SUSPICION,
    LEADING_FILTERS,
    MAX_ID,
    SUSPICION_OF_VERDICT,
    WORKLIST_COLUMNS,
    scans,
    studies,
)

FEW_SLIDES = 5000

Condition = ColumnElement[bool]


class Span(NamedTuple):
    """Where in one order all matches lie."""

    lowest: Condition
    highest: Condition


def find_ids(
    connection: Connection, filters: Filters, limit: int, cursor: str | None, *, backwards: bool = False
) -> tuple[list[int], str | None]:
    """Also returns the cursor of the next page, if there is one."""
    order = "suspicion" if filters.order == "suspicion" else "received_at"
    ascending = (filters.order == "oldest") != backwards
    equalities, spans = _equalities(connection, filters), _spans(filters)
    leader = next((name for name in LEADING_FILTERS[order] if len(equalities.get(name, ())) == 1), None)
    unserved = _unserved(filters, equalities, order, leader)
    rare = (condition for condition, own_order in unserved if _matches_few(connection, condition, own_order))
    narrowing = _identifying(filters) or list(islice(rare, 1))
    query: Select[Any, Any]
    if narrowing:
        names = dict.fromkeys([*WORKLIST_COLUMNS, *equalities])
        columns = select(*scans.c[*names]).where(*narrowing).cte().prefix_with("MATERIALIZED").c
        query = select(columns.id, columns[order])
    else:
        columns, span = scans.c, spans.get(order, Span(true(), true()))
        # The cursor says where to start. Given both, a database may start at the span's edge instead.
        query = select(columns.id, columns[order]).where(*([span[ascending]] if cursor else span))
        query = query.where(columns[leader] == equalities[leader][0]) if leader else query
    # IS TRUE keeps a condition from choosing the index.
    query = query.where(*(condition.is_(true()) for condition in _conditions(columns, filters, equalities)))
    keys = (columns[order], columns.id)
    if cursor:
        last = _parse_cursor(cursor, order)
        query = query.where(tuple_(*keys) > last if ascending else tuple_(*keys) < last)
    query = query.order_by(*(key if ascending else key.desc() for key in keys))
    found = connection.execute(query.limit(limit + 1)).all()
    return [row.id for row in found[:limit]], _cursor_after(*found[limit - 1]) if len(found) > limit else None


def previous_cursor(connection: Connection, filters: Filters, limit: int, cursor: str) -> str:
    """Of the page before the one that the cursor asks for. It is empty for the first."""
    return find_ids(connection, filters, limit, cursor, backwards=True)[1] or ""


def known_models(connection: Connection) -> list[str]:
    """Hops along the index; DISTINCT would read all of it."""
    models = [""]
    while model := connection.scalar(
        select(scans.c.model).where(scans.c.model > models[-1]).order_by(scans.c.model).limit(1)
    ):
        models.append(model)
    return models[1:]


def _identifying(filters: Filters) -> list[Condition]:
    of_study = ((studies.c.patient_id, filters.patient), (studies.c.accession, filters.accession))
    conditions: list[Condition] = [
        scans.c.study_id.in_(select(studies.c.id).where(own == wanted)) for own, wanted in of_study if wanted
    ]
    return [*conditions, scans.c.container_id == filters.barcode] if filters.barcode else conditions


def _equalities(connection: Connection, filters: Filters) -> dict[str, list[Any]]:
    """The values that each column may have. A model's name stands for every bundle of that name."""
    given = filters.model_dump(include={"status", "verdict", "anomalous", "needs_rescan", "sender"}, exclude_none=True)
    equalities = {name: [wanted] for name, wanted in given.items()}
    if filters.model:
        equalities["model"] = [own for own in known_models(connection) if filters.model in (own, own.partition("@")[0])]
    return equalities


def _conditions(
    columns: ColumnCollection[str, Any], filters: Filters, equalities: dict[str, list[Any]]
) -> Iterator[Condition]:
    yield from (columns[name].in_(wanted) for name, wanted in equalities.items())
    if filters.since or filters.until:
        yield and_(*_days(columns, filters))
    if filters.diagnosis:
        yield _diagnosed(filters.diagnosis).where(slide_diagnoses.c.id == columns.id).exists()
    if filters.min_score is not None:
        yield columns.score >= filters.min_score


def _diagnosed(label: str) -> Select[int]:
    return select(slide_diagnoses.c.id).where(slide_diagnoses.c.label == label)


def _spans(filters: Filters) -> dict[str, Span]:
    spans = {"suspicion": _scores(filters.verdict, filters.min_score)} if filters.verdict else {}
    return spans | ({"received_at": _days(scans.c, filters)} if filters.since or filters.until else {})


def _scores(verdict: str, min_score: float | None) -> Span:
    floor = SUSPICION_OF_VERDICT[verdict]
    highest = (ANOMALOUS_SUSPICION if verdict == "indeterminate" else floor) + 1
    return Span(scans.c.suspicion >= floor + (min_score or 0), scans.c.suspicion <= highest)


def _days(columns: ColumnCollection[str, Any], filters: Filters) -> Span:
    return Span(
        columns.received_at >= _midnight(filters.since) if filters.since else true(),
        columns.received_at < _midnight(filters.until + timedelta(days=1)) if filters.until else true(),
    )


def _unserved(
    filters: Filters, equalities: dict[str, list[Any]], order: str, leader: str | None
) -> Iterator[tuple[Condition, str | None]]:
    """The filters that the walked index would only check, each with the order in which its own index has it."""
    for name in LEADING_FILTERS["suspicion"]:
        if name in equalities and name != leader:
            yield scans.c[name].in_(equalities[name]), "suspicion" if len(equalities[name]) == 1 else None
    if filters.diagnosis:
        yield scans.c.id.in_(_diagnosed(filters.diagnosis)), None
    yield from ((and_(*span), own_order) for own_order, span in _spans(filters).items() if own_order != order)
    if filters.min_score is not None and not filters.verdict:
        yield or_(*(and_(*_scores(verdict, filters.min_score)) for verdict in SUSPICION_OF_VERDICT)), None


def _matches_few(connection: Connection, condition: Condition, own_order: str | None) -> bool:
    matching = select(scans.c.id).where(condition).order_by(scans.c[own_order] if own_order else None)
    return connection.scalar(matching.offset(FEW_SLIDES).limit(1)) is None


def _cursor_after(slide_id: int, key: float | datetime) -> str:
    return f"{key.timestamp() if isinstance(key, datetime) else key!r}_{slide_id}"


def _parse_cursor(cursor: str, order: str) -> tuple[float | datetime, int]:
    try:
        key, slide_id = cursor.split("_")
        last = float(key) if order == "suspicion" else datetime.fromtimestamp(float(key), UTC)
        return last, min(abs(int(slide_id)), MAX_ID)
    except (ValueError, OverflowError, OSError):
        raise FilterError(BAD_CURSOR) from None


def _midnight(day: date) -> datetime:
    """In the server's time zone, in which the console also shows times."""
    return datetime.combine(day, time()).astimezone()
