"""A case: the scans of one patient that share a study or an accession number, under their worst finding."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, exists, select, true

from worker.context import Context
from worker.results.members import Member, load_members
from worker.results.queries import load_records
from worker.results.record import ServiceRecord
from worker.results.triage import Summary, summarize, unreviewed
from worker.storage.case_tables import cases, slide_cases
from worker.storage.history import NotFoundError
from worker.storage.sign_offs import SignOff, find_sign_offs
from worker.storage.states import DeliveryStatus
from worker.storage.tables import deliveries, events, results, scans


@dataclass(frozen=True)
class Review(Summary):
    """What a reviewer's action on a case is checked against."""

    # Changes with every new slide, result, held version, finding, sign-off and reopening.
    seen: str
    # The slides that keep it open.
    unreviewed_ids: list[int]
    to_release_ids: list[int]
    # Another version is held against these.
    contested_ids: list[int]
    # Discarded, withdrawn or merged, or no microscopy images.
    left_out_ids: list[int]
    # The latest comes first.
    sign_offs: list[SignOff]


@dataclass(frozen=True)
class Case(Review):
    study_uid: str
    # The most suspicious comes first.
    slides: list[ServiceRecord]


@dataclass(frozen=True)
class Steps:
    """Where a slide is among those of its case."""

    number: int
    count: int
    previous_id: int | None
    next_id: int | None
    is_open: bool
    taken_by: str | None


def load_case(context: Context, slide_id: int) -> Case:
    with context.database.read() as connection:
        members = members_of(connection, slide_id)
        review = load_review(connection, members)
        # After `seen`, so that what is shown is never older than what can be signed off.
        records = load_records(connection, [one.id for one in worst_first(members)])
    study_uid = next((record.study_uid for record in records if record.id == slide_id), "")
    return Case(**vars(review), study_uid=study_uid, slides=records)


def load_steps(connection: Connection, slide_id: int) -> Steps:
    members = members_of(connection, slide_id)
    ids = [one.id for one in worst_first(members) if one.id == slide_id or not one.is_left_out]
    at, padded = ids.index(slide_id), [None, *ids, None]
    return Steps(
        at + 1, len(ids), padded[at], padded[at + 2], bool(unreviewed(members)), _taken_by(connection, members)
    )


def members_of(connection: Connection, slide_id: int) -> list[Member]:
    case_id = connection.scalar(select(slide_cases.c.case_id).where(slide_cases.c.id == slide_id)) or 0
    if not (members := load_members(connection, [case_id]).get(case_id)):
        raise NotFoundError(f"There is no slide {slide_id}.")
    return members


def worst_first(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda one: (one.is_left_out, -one.suspicion))


def load_review(connection: Connection, members: Sequence[Member]) -> Review:
    sign_offs = find_sign_offs(connection, [one.id for one in members])
    summary = summarize(members, _taken_by(connection, members))
    state = [
        summary.finding,
        [
            (one.id, one.result_id, one.accession, one.is_held, one.reopened_at)
            for one in members
            if not one.is_left_out
        ],
        [one.id for one in sign_offs],
    ]
    return Review(
        **vars(summary),
        seen=hashlib.sha256(repr(state).encode()).hexdigest()[:16],
        unreviewed_ids=[one.id for one in unreviewed(members)],
        to_release_ids=[one.id for one in members if one.awaits_release],
        contested_ids=[one.id for one in members if one.is_contested],
        left_out_ids=[one.id for one in members if one.is_left_out],
        sign_offs=sign_offs,
    )


def not_opened_by(connection: Connection, slide_ids: Sequence[int], reviewer: str) -> set[int]:
    """The slides whose own page this person has not opened since their result came."""
    is_opened = exists().where(
        events.c.slide_id == scans.c.id,
        events.c.kind == "view",
        events.c.detail.is_(None),
        events.c.actor == reviewer,
        results.c.id.is_(None) | (events.c.at >= results.c.created_at),
    )
    own = select(scans.c.id).outerjoin(results, results.c.id == scans.c.result_id).where(scans.c.id.in_(slide_ids))
    return set(connection.scalars(own.where(~is_opened)))


def release_doubts(connection: Connection, slide_ids: Sequence[int]) -> dict[int, str]:
    """By slide, what whoever releases its report must know first."""
    own = select(results.c.slide_id, deliveries.c.reason).join(deliveries).where(results.c.slide_id.in_(slide_ids))
    waiting = own.where((deliveries.c.status == DeliveryStatus.AWAITING_RELEASE).is_(true()))
    return {slide_id: reason for slide_id, reason in connection.execute(waiting) if reason}


def _taken_by(connection: Connection, members: Sequence[Member]) -> str | None:
    reviewer: str | None = connection.scalar(select(cases.c.taken_by).where(cases.c.id == members[0].case_id))
    return reviewer
