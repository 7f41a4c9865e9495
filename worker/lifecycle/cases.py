"""Keeps the table of cases true to the scans.

A change is only noted when it happens. The cases follow just before the commit, under a lock that is taken after
every other. So two workers that finish slides of one case neither miss each other's result nor deadlock.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from worker.lifecycle.grouping import Filing, group_into_cases
from worker.results.members import load_members
from worker.results.triage import summarize, urgency
from worker.storage.case_search import words_of
from worker.storage.case_tables import TISSUE_SEPARATOR, case_texts, cases, slide_cases
from worker.storage.database import batches, before_commit, lock
from worker.storage.tables import now, scans, studies

IDS_AT_ONCE = 2000
# A closed case's place counts down to this Unix time, in the year 2242.
FAR_FUTURE_S = 2**33


class _Change(NamedTuple):
    scan_id: int
    is_refiled: bool


def lock_cases(connection: Connection) -> None:
    """Whoever takes it must wait for no scan afterwards."""
    lock(connection, "cases")


def note_filing(connection: Connection, scan_ids: Iterable[int]) -> None:
    """For scans that are new, have another identity, or were deleted."""
    before_commit(connection, _catch_up, [_Change(scan_id, is_refiled=True) for scan_id in scan_ids])


def note_change(connection: Connection, scan_ids: Iterable[int]) -> None:
    before_commit(connection, _catch_up, [_Change(scan_id, is_refiled=False) for scan_id in scan_ids])


def assign(connection: Connection, case_id: int, reviewer: str | None) -> None:
    """The caller holds the lock."""
    connection.execute(_CHANGE_CASE, {"case": case_id, "taken_by": reviewer})


def note_reopening(connection: Connection, scan_ids: Collection[int]) -> None:
    """The caller holds the lock. No earlier sign-off or diagnosis closes these scans any more."""
    _mark_reopened(connection, scan_ids)
    note_change(connection, scan_ids)


def _catch_up(connection: Connection, changes: set[_Change]) -> None:
    lock_cases(connection)
    refiled = {change.scan_id for change in changes if change.is_refiled}
    case_ids = _regroup(connection, refiled) if refiled else set()
    for some in batches(list({change.scan_id for change in changes} - refiled), IDS_AT_ONCE):
        case_ids.update(connection.scalars(_CASES_OF, {"scans": some}))
    for some in batches(list(case_ids), IDS_AT_ONCE):
        _refresh(connection, some)


def _regroup(connection: Connection, scan_ids: set[int]) -> set[int]:
    """Returns the cases that these scans are in now, or were in and that remain."""
    former_fellows = set(connection.scalars(_FELLOWS, {"scans": list(scan_ids)}))
    related = _related(connection, scan_ids | former_fellows)
    # A case has the id of one of its scans, which may be gone.
    gone = former_fellows - related.keys()
    former_ids = {scan.case_id for scan in related.values() if scan.case_id} | gone
    grouped = {group[0].id: group for group in group_into_cases(related.values())}
    for case_id, group in grouped.items():
        _store(connection, group, is_new=case_id not in former_ids)
    for table, ids in ((slide_cases, gone), *((own, former_ids - grouped.keys()) for own in (cases, case_texts))):
        if ids:
            connection.execute(delete(table).where(table.c.id.in_(ids)))
    # Such a scan has other images or another identity than anyone has seen.
    if replaced := scan_ids & former_fellows & related.keys():
        _mark_reopened(connection, replaced)
    return set(grouped)


def _mark_reopened(connection: Connection, scan_ids: Collection[int]) -> None:
    connection.execute(update(slide_cases).where(slide_cases.c.id.in_(scan_ids)).values(reopened_at=now()))


def _related(connection: Connection, scan_ids: set[int]) -> dict[int, Filing]:
    found = {row.id: Filing(**row._asdict()) for row in connection.execute(_BY_ID, {"scans": list(scan_ids)})}
    asked: set[tuple[str, str, str]] = set()
    while links := {link for scan in found.values() for link in scan.links} - asked:
        asked |= links
        for name, patient_id, value in links:
            rows = connection.execute(_BY_LINK[name], {"patient": patient_id, "value": value})
            found |= {row.id: Filing(**row._asdict()) for row in rows}
    return found


def _store(connection: Connection, group: list[Filing], *, is_new: bool) -> None:
    case_id = group[0].id
    stated = {
        text for scan in group for text in (scan.patient_name, scan.patient_id, scan.accession, scan.container_id)
    }
    words = " ".join(words_of(stated))
    if is_new:
        former = select(cases.c.taken_by).where(cases.c.id == group[0].case_id)
        taken_by = connection.scalar(former) if group[0].case_id else None
        connection.execute(_ADD_CASE, {"id": case_id, "place": 0, "taken_by": taken_by})
        connection.execute(_ADD_TEXT, {"id": case_id, "words": words})
    else:
        connection.execute(_CHANGE_TEXT, {"case": case_id, "new": words})
    if added := [{"id": scan.id, "case_id": case_id} for scan in group if not scan.case_id]:
        connection.execute(_ADD_MEMBER, added)
    if moved := [scan.id for scan in group if scan.case_id not in (None, case_id)]:
        connection.execute(update(slide_cases).where(slide_cases.c.id.in_(moved)).values(case_id=case_id))


def _refresh(connection: Connection, case_ids: Collection[int]) -> None:
    for case_id, members in load_members(connection, case_ids).items():
        if (case := summarize(members, None)).is_open:
            columns = {"tissues": TISSUE_SEPARATOR.join(case.tissues) or None, "needs_rescan": case.needs_rescan}
            connection.execute(_CHANGE_CASE, {"case": case_id, "place": -urgency(members), **columns})
        else:
            connection.execute(_CLOSE_CASE, {"case": case_id, "place": FAR_FUTURE_S - now().timestamp()})


# Built once: every new scan runs them.
_CASES_OF = select(slide_cases.c.case_id).where(slide_cases.c.id.in_(bindparam("scans")))
_FELLOWS = select(slide_cases.c.id).where(slide_cases.c.case_id.in_(_CASES_OF.correlate(None)))
_FILINGS = (
    select(
        scans.c.id,
        *studies.c["study_uid", "patient_id", "patient_name", "accession"],
        scans.c.container_id,
        func.coalesce(scans.c.issuer, "").label("issuer"),
        slide_cases.c.case_id,
    )
    .join_from(scans, studies)
    .outerjoin(slide_cases, slide_cases.c.id == scans.c.id)
)
_BY_ID = _FILINGS.where(scans.c.id.in_(bindparam("scans")))
_BY_LINK = {
    name: _FILINGS.where(studies.c[name] == bindparam("value"), studies.c.patient_id == bindparam("patient"))
    for name in ("study_uid", "accession")
}
_ADD_CASE, _ADD_TEXT, _ADD_MEMBER = map(insert, (cases, case_texts, slide_cases))
_CHANGE_CASE = update(cases).where(cases.c.id == bindparam("case"))
# One that is closed already keeps its place.
_CLOSE_CASE = _CHANGE_CASE.where(cases.c.place <= 0).values(tissues=None, needs_rescan=False, taken_by=None)
_CHANGE_TEXT = (
    update(case_texts)
    .where(case_texts.c.id == bindparam("case"), case_texts.c.words != bindparam("new"))
    .values(words=bindparam("new"))
)
