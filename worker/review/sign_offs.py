"""What a reviewer does with a case: take it, sign it off, reopen it. A repeated request changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from sqlalchemy import Connection

from pipeline.errors import HistogateError
from pipeline.findings import Verdict
from pipeline.model.card import Label
from worker.lifecycle.cases import assign, lock_cases, note_reopening
from worker.lifecycle.diagnoses import lock_diagnoses
from worker.lifecycle.sign_offs import Opinion, add_sign_off, end_sign_offs
from worker.results.cases import Review, load_review, members_of
from worker.results.members import Member
from worker.storage.database import Database
from worker.storage.diagnoses import Standing
from worker.storage.history import record_event
from worker.storage.states import State


class Refusal(StrEnum):
    CHANGED = "The case has changed since you saw it: in its slides, their results or its sign-offs. Look at it again."
    SIGNED = "{name} has signed this case off meanwhile. Reopen it to give your own sign-off."
    TAKEN = "{name} has taken this case. Take it over first."
    CLOSED = "The case is closed. Reopen it first."
    EMPTY = "The case has no slide left."
    ARRIVING = "Slide {name} is still arriving, so you cannot have seen all of it."
    NO_ANSWER = "Say whether you agree with the finding."
    CONTRADICTS = "You agree with the finding {name}, but your diagnosis says otherwise. Change one of them."


class CaseConflictError(HistogateError):
    """The case is not as the reviewer saw it."""


def take(database: Database, slide_id: int, reviewer: str, taken_from: str | None = None) -> None:
    """`taken_from` is whom the reviewer saw to have it."""
    with _locked(database, slide_id) as (connection, case, _):
        _require(case.is_open, Refusal.CLOSED)
        _require(case.taken_by in (None, reviewer, taken_from), Refusal.TAKEN, case.taken_by)
        if case.taken_by != reviewer:
            assign(connection, case.id, reviewer)
            record_event(connection, "take case", slide_id, case.taken_by and f"From {case.taken_by}.", reviewer)


def hand_back(database: Database, slide_id: int, reviewer: str) -> None:
    with _locked(database, slide_id) as (connection, case, _):
        if case.taken_by == reviewer:
            assign(connection, case.id, None)
            record_event(connection, "hand back case", slide_id, actor=reviewer)


def sign_off(
    database: Database, slide_id: int, reviewer: str, seen: str, opinion: Opinion, taken_from: str | None = None
) -> None:
    """A case that the lab's diagnosis has closed can still be signed off, so an import spoils nobody's work."""
    with _locked(database, slide_id) as (connection, case, live):
        in_force = [one for one in case.sign_offs if not one.ended_at]
        for earlier in in_force:
            is_same = Opinion(earlier.agrees, earlier.diagnosis, earlier.comment) == opinion
            if is_same and (earlier.seen, earlier.signed_by) == (seen, reviewer):
                return
        _require(live, Refusal.EMPTY)
        if in_force and all(one.is_signed for one in live):
            raise CaseConflictError(Refusal.SIGNED.format(name=in_force[0].signed_by))
        _require(seen == case.seen, Refusal.CHANGED)
        _require(case.taken_by in (None, reviewer, taken_from), Refusal.TAKEN, case.taken_by)
        for one in live:
            _require(one.state != State.RECEIVING, Refusal.ARRIVING, one.id)
        _check(opinion, case.finding)
        sign_off_id = add_sign_off(connection, case, live, opinion, reviewer)
        for one in live:
            record_event(connection, "sign off", one.id, f"Sign-off {sign_off_id}.", reviewer)


def reopen(database: Database, slide_id: int, reviewer: str, seen: str) -> None:
    """The sign-off's diagnosis is withdrawn, and the lab's own stays."""
    with _locked(database, slide_id) as (connection, case, live):
        if case.is_open:
            return
        _require(live, Refusal.EMPTY)
        _require(seen == case.seen, Refusal.CHANGED)
        end_sign_offs(connection, case.sign_offs, Standing.WITHDRAWN, reviewer)
        note_reopening(connection, [one.id for one in live])
        for one in live:
            record_event(connection, "reopen", one.id, actor=reviewer)


@contextmanager
def _locked(database: Database, slide_id: int) -> Iterator[tuple[Connection, Review, list[Member]]]:
    with database.write() as connection:
        lock_diagnoses(connection)
        lock_cases(connection)
        members = members_of(connection, slide_id)
        yield connection, load_review(connection, members), [one for one in members if not one.is_left_out]


def _require(condition: object, otherwise: Refusal, name: object = None) -> None:
    if not condition:
        raise CaseConflictError(otherwise.format(name=name))


def _check(opinion: Opinion, finding: Verdict) -> None:
    """A slip here would teach the model the wrong thing."""
    if finding == Verdict.INDETERMINATE:
        return
    if opinion.agrees is None:
        raise HistogateError(Refusal.NO_ANSWER)
    if (
        opinion.agrees
        and opinion.diagnosis
        and (opinion.diagnosis == Label.MALIGNANT) != (finding == Verdict.MALIGNANT)
    ):
        raise HistogateError(Refusal.CONTRADICTS.format(name=finding))
