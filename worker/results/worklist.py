"""A page of cases. Each view is a range of one index, and a search is a short list of ids."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import ColumnElement, Connection, func, select, true, tuple_

from worker.results.filters import BAD_CURSOR, FilterError, typed_filters
from worker.results.members import load_members
from worker.results.triage import Summary, summarize
from worker.storage.case_search import newest_matches
from worker.storage.case_tables import IS_OPEN, TISSUE_SEPARATOR, cases, slide_cases
from worker.storage.rows import fetch
from worker.storage.states import DeliveryStatus
from worker.storage.tables import MAX_ID, deliveries, results

MAX_MATCHES, MAX_TO_RELEASE, MAX_COUNTED, MAX_ON_TAB = 1000, 1000, 100_000, 999
KEYS = cases.c["place", "id"]
Condition = ColumnElement[bool]
# In the order of their index. A backlog that nobody releases must not slow every page.
_AWAITING_RELEASE = (
    select(deliveries.c.result_id)
    .where(deliveries.c.status == DeliveryStatus.AWAITING_RELEASE)
    .order_by(deliveries.c.destination, deliveries.c.id)
)


class View(StrEnum):
    OPEN = "open"
    MINE = "mine"
    RELEASE = "release"
    RESCAN = "rescan"
    CLOSED = "closed"
    ALL = "all"


class CaseQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    q: str | None = Field(None, max_length=200, description="Any part of a name, patient ID, accession or barcode")
    view: View | None = Field(None, description="Without it, `open`; or `all` in a search")
    tissue: str | None = Field(None, description="Only open cases with a slide of this tissue")
    limit: int = Field(50, ge=1, le=1000)
    after: str | None = Field(None, description="`next_cursor` of another page")
    before: str | None = Field(None, description="`previous_cursor` of another page")

    @property
    def shown(self) -> View:
        return self.view or (View.ALL if self.q else View.OPEN)

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return typed_filters(given, any_case=("view", "tissue"))


@dataclass(frozen=True)
class CasePage:
    cases: list[Summary]
    total: int
    # More match than were counted. Then only the newest of a search are listed, and the oldest to release.
    is_cut: bool
    previous_cursor: str | None
    next_cursor: str | None


def find_cases(connection: Connection, query: CaseQuery, reviewer: str) -> CasePage:
    which, matches = [in_view(query.shown, reviewer)], []
    if query.tissue:
        wanted = query.tissue.casefold()
        which.append(cases.c.tissues.in_([own for own in _tissue_sets(connection) if wanted in _names(own)]))
    if query.q:
        matches = newest_matches(connection, query.q, MAX_MATCHES + 1)
        which = [cases.c.id.in_(matches[:MAX_MATCHES]), *(condition.is_(true()) for condition in which)]
    rows, has_previous, has_next = _page(connection, which, query)
    members, total = load_members(connection, [row.id for row in rows]), count_cases(connection, which, MAX_COUNTED + 1)
    return CasePage(
        cases=[summarize(members[row.id], row.taken_by) for row in rows if row.id in members],
        total=min(total, MAX_COUNTED),
        is_cut=total > MAX_COUNTED or len(matches) > MAX_MATCHES or _has_more(connection, query.shown),
        previous_cursor=rows[0].cursor if has_previous else None,
        next_cursor=rows[-1].cursor if has_next else None,
    )


def in_view(view: View, reviewer: str) -> Condition:
    to_release = (
        select(slide_cases.c.case_id)
        .join(results, results.c.slide_id == slide_cases.c.id)
        .where(results.c.id.in_(_AWAITING_RELEASE.limit(MAX_TO_RELEASE)))
    )
    return {
        View.OPEN: IS_OPEN,
        View.MINE: cases.c.taken_by == reviewer,
        View.RELEASE: cases.c.id.in_(to_release),
        View.RESCAN: cases.c.needs_rescan == true(),
        View.CLOSED: ~IS_OPEN,
        View.ALL: true(),
    }[view]


def count_on_tab(connection: Connection, view: View, reviewer: str) -> str:
    count = count_cases(connection, [in_view(view, reviewer)], MAX_ON_TAB + 1)
    return f"{min(count, MAX_ON_TAB)}+" if count > MAX_ON_TAB or _has_more(connection, view) else str(count)


def count_cases(connection: Connection, which: list[Condition], at_most: int) -> int:
    counted = select(cases.c.id).where(*which).limit(at_most).subquery()
    return connection.scalar(select(func.count()).select_from(counted)) or 0


def open_tissues(connection: Connection) -> list[str]:
    return sorted({name for own in _tissue_sets(connection) for name in _names(own)})


@dataclass(frozen=True)
class _Listed:
    place: float
    id: int
    taken_by: str | None

    @property
    def cursor(self) -> str:
        return f"{self.place!r}_{self.id}"


def _page(connection: Connection, which: list[Condition], query: CaseQuery) -> tuple[list[_Listed], bool, bool]:
    """Also whether there are cases before and after it. A cursor that has run off either end gives the first page."""

    def walk(*start: Condition, backwards: bool = False) -> list[_Listed]:
        order = [key.desc() if backwards else key for key in KEYS]
        ordered = select(*KEYS, cases.c.taken_by).where(*start, *which).order_by(*order).limit(query.limit + 1)
        return fetch(connection, _Listed, ordered)

    if query.before and len(rows := walk(tuple_(*KEYS) < _parse(query.before), backwards=True)) > query.limit:
        return rows[: query.limit][::-1], True, True
    later = walk(tuple_(*KEYS) > _parse(query.after)) if query.after else []
    rows = later or walk()
    return rows[: query.limit], bool(later), len(rows) > query.limit


def _has_more(connection: Connection, view: View) -> bool:
    return view == View.RELEASE and bool(connection.scalar(_AWAITING_RELEASE.offset(MAX_TO_RELEASE).limit(1)))


def _parse(cursor: str) -> tuple[float, int]:
    try:
        place, case_id = cursor.split("_")
        if math.isfinite(float(place)):
            return float(place), min(abs(int(case_id)), MAX_ID)
    except ValueError:
        pass
    raise FilterError(BAD_CURSOR)


def _tissue_sets(connection: Connection) -> list[str]:
    """Hops along the index; DISTINCT would read all of it."""
    lowest = select(func.min(cases.c.tissues).label("tissues"))
    hops = lowest.cte(recursive=True)
    further = lowest.where(cases.c.tissues > hops.c.tissues).correlate(hops).scalar_subquery()
    hops = hops.union_all(select(further).where(hops.c.tissues.is_not(None)))
    return list(filter(None, connection.scalars(select(hops.c.tissues))))


def _names(tissue_set: str) -> list[str]:
    return tissue_set.split(TISSUE_SEPARATOR)
