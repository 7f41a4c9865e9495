"""The states of a scan, and every change to its row."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, insert, select, update

from dicom_io.header import Identity
from worker.lifecycle.cases import note_change, note_filing
from worker.lifecycle.diagnoses import forget_scans, match_scan
from worker.storage.database import lock
from worker.storage.history import NotFoundError, record_event
from worker.storage.reasons import ScanReason
from worker.storage.rows import Result, ScanRow
from worker.storage.states import OUT_OF_USE, RETIRED, UNDER_WAY, Priority, State, Status
from worker.storage.tables import (
    ANOMALOUS_SUSPICION,
    HIGH_SCORE,
    SKIPPED_SUSPICION,
    SUSPICION_OF_VERDICT,
    UNKNOWN_SUSPICION,
    now,
    results,
    scans,
    studies,
)

# Any scan in use can get new input, lose a conflict, or turn out to be part of another.
_ANY_TIME = {State.RECEIVING, State.QUEUED, State.WITHDRAWN, State.MERGED}
_NO_RESULT = {State.SKIPPED, State.FAILED, State.REANALYSIS_FAILED}
# A watched file that was not taken is refused anew whenever it changes.
_REFUSED_FILE = {State.SKIPPED, State.FAILED}
TRANSITIONS: dict[State, set[State]] = {
    State.RECEIVING: _ANY_TIME | _NO_RESULT | {State.CONFLICT},
    State.QUEUED: _ANY_TIME | {State.RUNNING, State.CANCELLED, State.ANALYZED},
    State.RUNNING: _ANY_TIME | _NO_RESULT | {State.CANCELLED, State.ANALYZED},
    State.ANALYZED: _ANY_TIME | {State.REANALYSIS_FAILED},
    State.REANALYSIS_FAILED: _ANY_TIME | {State.ANALYZED},
    State.SKIPPED: _ANY_TIME | _REFUSED_FILE | {State.DISCARDED},
    State.FAILED: _ANY_TIME | _REFUSED_FILE | {State.DISCARDED},
    State.CANCELLED: _ANY_TIME | {State.DISCARDED},
    State.CONFLICT: {State.CONFLICT, State.RECEIVING, State.MERGED, State.DISCARDED},
    State.DISCARDED: _REFUSED_FILE,
    State.WITHDRAWN: set(),
    State.MERGED: set(),
}
IN_USE = scans.c.state.not_in(OUT_OF_USE)


class TransitionError(Exception):
    """A mistake in the code: callers check the state while they hold the scan's lock."""


@dataclass(frozen=True)
class Origin:
    sender: str
    file_path: str | None = None
    # Why its reports wait for a reviewer, if they do.
    review_reason: str | None = None
    priority: Priority = Priority.NORMAL
    deliver: bool = True


def find_scans(connection: Connection, *conditions: ColumnElement[bool]) -> list[ScanRow]:
    return list(map(ScanRow.from_row, connection.execute(select(scans).where(*conditions).order_by(scans.c.id))))


def lock_scan(connection: Connection, scan_id: int) -> ScanRow:
    """Whoever changes a scan's jobs or deliveries takes this first, which rules out deadlocks."""
    if (row := connection.execute(_LOCK, {"scan": scan_id}).first()) is None:
        raise NotFoundError(f"There is no slide {scan_id}.")
    return ScanRow.from_row(row)


def lock_series(connection: Connection, scan_id: int) -> ScanRow:
    """Also keeps the intake away from every scan of the same source."""
    lock(connection, connection.scalar(select(scans.c.source).where(scans.c.id == scan_id)) or "")
    return lock_scan(connection, scan_id)


def load_result(connection: Connection, result_id: int) -> Result:
    return Result.from_row(connection.execute(select(results).where(results.c.id == result_id)).one())


def add_scan(connection: Connection, who: Identity, source: str, origin: Origin, *, is_whole_slide: bool) -> int:
    return _add(
        connection, {"source": source, "is_whole_slide": is_whole_slide, **vars(origin), **_whose(connection, who)}
    )


def add_sibling(connection: Connection, sibling: ScanRow, who: Identity, origin: Origin) -> ScanRow:
    """It has its own identity and origin. Only an issuer, a doubt and an operator's urgency carry over."""
    columns = {name: getattr(sibling, name) for name in ("source", "is_whole_slide", "active_at")}
    columns |= vars(origin) | _whose(connection, who)
    columns["issuer"] = who.issuer or sibling.issuer
    columns["review_reason"] = origin.review_reason or sibling.review_reason
    if sibling.priority == Priority.URGENT:
        columns["priority"] = Priority.URGENT
    detail = f"Another scan in the series of slide {sibling.id}."
    return lock_scan(connection, _add(connection, {**columns, "unsettled": True}, detail))


def move(connection: Connection, scan_id: int, state: State, reason: str | None = None, **columns: Any) -> None:
    """The one place where a state changes. A result stands through every state but the retired ones."""
    scan = lock_scan(connection, scan_id)
    if state not in TRANSITIONS[scan.state]:
        raise TransitionError(f"A scan cannot go from {scan.state} to {state}.")
    result_id = columns.get("result_id", scan.result_id)
    result = load_result(connection, result_id) if result_id and state not in RETIRED else None
    is_progress = state in UNDER_WAY and scan.state in UNDER_WAY
    changes = {
        "state": state,
        "status": state.status,
        "version": scan.version + (not is_progress),
        "reason": reason or (result.reason if result else None),
        "finished_at": None if state in UNDER_WAY else now(),
        "held_against_id": None,
    }
    if not result:
        changes |= dict.fromkeys(("verdict", "anomalous", "score", "model", "needs_rescan"))
        changes["suspicion"] = SKIPPED_SUSPICION if state.status == Status.SKIPPED else UNKNOWN_SUSPICION
    elif result.id != scan.result_id:
        changes |= {"verdict": result.verdict, "anomalous": result.anomalous, "model": result.model}
        changes |= {"score": result.malignancy, "needs_rescan": result.needs_rescan}
        changes["suspicion"] = _suspicion(result)
    _change(connection, scan_id, **changes | columns)
    if "study_id" in columns or (state in RETIRED) != (scan.state in RETIRED):
        match_scan(connection, scan_id)
    if "study_id" in columns:
        note_filing(connection, [scan_id])
    elif state != State.RUNNING:
        note_change(connection, [scan_id])
    note_change(connection, filter(None, [scan.held_against_id, columns.get("held_against_id")]))
    record_event(connection, state if state == State.REANALYSIS_FAILED else state.status, scan_id, reason)


def end_without_result(connection: Connection, scan_id: int, state: State, reason: str) -> None:
    """Failed, skipped or cancelled, unless an earlier result stands."""
    if (result_id := lock_scan(connection, scan_id).result_id) is None:
        move(connection, scan_id, state, reason)
    elif state == State.CANCELLED:
        move(connection, scan_id, State.ANALYZED)
    else:
        own_reason = load_result(connection, result_id).reason or ""
        move(connection, scan_id, State.REANALYSIS_FAILED, f"{own_reason} {ScanReason.EARLIER_STANDS} {reason}".strip())


def refuse_file(connection: Connection, scan_id: int, who: Identity, file_path: str, state: State, reason: str) -> None:
    """The row of a watched file that was not taken follows the file's latest name."""
    names = {"source": file_path, "file_path": file_path}
    move(connection, scan_id, state, reason, purged_at=None, **names, **_whose(connection, who))


def receive_anew(connection: Connection, scan_id: int, **columns: Any) -> None:
    """Its instances are sorted out and analyzed as if they had just come."""
    move(connection, scan_id, State.RECEIVING, **columns)
    unsettle(connection, scan_id, is_new_input=True)


def unsettle(connection: Connection, scan_id: int, *, is_new_input: bool = False) -> None:
    """`is_new_input` is for other content under known UIDs, which the input key cannot show."""
    forgotten = {"input_key": None} if is_new_input else {}
    _change(connection, scan_id, unsettled=True, active_at=now(), purged_at=None, **forgotten)


def note_transfers(connection: Connection, sources: Collection[str]) -> None:
    connection.execute(update(scans).where(scans.c.source.in_(sources), scans.c.unsettled).values(active_at=now()))


def explain_wait(connection: Connection, scan: ScanRow, reason: str) -> None:
    if scan.state == State.RECEIVING and scan.reason != reason:
        _change(connection, scan.id, reason=reason, unsettled=True)


def mark_complete(connection: Connection, scan_id: int, input_key: str | None, *, incomplete: bool) -> None:
    _change(connection, scan_id, unsettled=False, incomplete=incomplete, input_key=input_key)
    note_change(connection, [scan_id])


def note_pixels_back(connection: Connection, scan_id: int) -> None:
    _change(connection, scan_id, purged_at=None, active_at=now())


def note_purge(connection: Connection, scan_id: int) -> None:
    _change(connection, scan_id, purged_at=now(), incomplete=False)
    record_event(connection, "purged", scan_id)


def raise_version(connection: Connection, scan_id: int) -> None:
    connection.execute(update(scans).where(scans.c.id == scan_id).values(version=scans.c.version + 1))


def mark_urgent(connection: Connection, scan_id: int) -> None:
    _change(connection, scan_id, priority=Priority.URGENT)
    note_change(connection, [scan_id])


def allow_delivery(connection: Connection, scan_id: int) -> None:
    _change(connection, scan_id, deliver=True)


def require_review(connection: Connection, scan_id: int, reason: str) -> None:
    _change(connection, scan_id, review_reason=reason)


def delete_scans(connection: Connection, scan_ids: Collection[int]) -> None:
    """With all that belongs to them, and their studies unless those have other scans."""
    own = scans.c.id.in_(scan_ids)
    study_ids = set(connection.scalars(select(scans.c.study_id).where(own)))
    note_change(connection, filter(None, connection.scalars(select(scans.c.held_against_id).where(own))))
    forget_scans(connection, scan_ids)
    connection.execute(delete(scans).where(own))
    note_filing(connection, scan_ids)
    delete_unused_studies(connection, studies.c.id.in_(study_ids))


def delete_unused_studies(connection: Connection, *conditions: ColumnElement[bool]) -> None:
    connection.execute(delete(studies).where(~exists().where(scans.c.study_id == studies.c.id), *conditions))


def _add(connection: Connection, columns: dict[str, Any], detail: str | None = None) -> int:
    scan_id: int = connection.execute(insert(scans).returning(scans.c.id), columns).scalar_one()
    record_event(connection, State.RECEIVING, scan_id, detail)
    match_scan(connection, scan_id)
    note_filing(connection, [scan_id])
    return scan_id


def _suspicion(result: Result) -> float:
    score = result.malignancy or 0
    if result.verdict == "indeterminate" and (result.anomalous or score > HIGH_SCORE):
        # It runs from 0.5 at the threshold of 2 towards 1. Either of the two can raise the rank.
        anomaly = 1 - 2 / (2 + max(result.anomaly_score or 2, 2)) if result.anomalous else 0
        return ANOMALOUS_SUSPICION + 1 - (1 - score) * (1 - anomaly)
    return SUSPICION_OF_VERDICT[result.verdict] + score


def _change(connection: Connection, scan_id: int, **columns: Any) -> None:
    connection.execute(_CHANGE, {"scan": scan_id, **columns})


def _whose(connection: Connection, who: Identity) -> dict[str, Any]:
    study = {name: getattr(who, name) for name in _STUDY_COLUMNS}
    lock(connection, f"study {who.study_uid}")
    known = connection.scalar(_STUDY, study)
    study_id = known or connection.execute(insert(studies).returning(studies.c.id), study).scalar_one()
    return {"study_id": study_id, "container_id": who.container_id, "issuer": who.issuer}


# Built once: composing a statement costs more than running it.
_STUDY_COLUMNS = ("study_uid", "patient_id", "patient_name", "accession")
_STUDY = select(studies.c.id).where(*(studies.c[name] == bindparam(name) for name in _STUDY_COLUMNS))
_LOCK = select(scans).where(scans.c.id == bindparam("scan")).with_for_update(key_share=True)
_CHANGE = update(scans).where(scans.c.id == bindparam("scan"))
