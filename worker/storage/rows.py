"""Typed, frozen rows. Each holds the columns that decisions are made from."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, Row, Select

from worker.storage.states import OUT_OF_USE, DeliveryStatus, JobStatus, Priority, State

Fetched = TypeVar("Fetched")


def fetch(connection: Connection, kind: type[Fetched], query: Select[*tuple[Any, ...]]) -> list[Fetched]:
    """The query's columns are named as the fields of `kind`."""
    return [kind(**row) for row in connection.execute(query).mappings()]


@dataclass(frozen=True)
class _Stored:
    id: int

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        values = {field.name: getattr(row, field.name) for field in fields(cls)}
        for field in fields(cls):
            if field.type in (State, JobStatus, DeliveryStatus, Priority):
                values[field.name] = field.type(values[field.name])
        return cls(**values)


@dataclass(frozen=True)
class ScanRow(_Stored):
    """A row of `slides`."""

    state: State
    version: int
    reason: str | None
    study_id: int
    issuer: str | None
    source: str
    is_whole_slide: bool
    container_id: str
    sender: str
    file_path: str | None
    review_reason: str | None
    priority: Priority
    deliver: bool
    # Instances have come that are not yet sorted into scans. That can happen in any state.
    unsettled: bool
    # Some of its pixels never came or cannot be read, so it is not purged.
    incomplete: bool
    # Names the instances that its latest job was queued for.
    input_key: str | None
    held_against_id: int | None
    result_id: int | None
    active_at: datetime
    purged_at: datetime | None

    @property
    def is_in_use(self) -> bool:
        return self.state not in OUT_OF_USE


@dataclass(frozen=True)
class InstanceRow(_Stored):
    slide_id: int
    sop_instance_uid: str
    file_name: str | None
    size_bytes: int
    sha256: str | None
    # Its scan is a conflict.
    set_aside: bool


@dataclass(frozen=True)
class Claimable(_Stored):
    reason: str | None
    attempts: int
    started_at: datetime | None


@dataclass(frozen=True)
class Job(Claimable):
    status: JobStatus
    slide_id: int
    shadow: bool


@dataclass(frozen=True)
class Delivery(Claimable):
    status: DeliveryStatus
    result_id: int
    destination: str
    artifact: str
    refusals: int


@dataclass(frozen=True)
class Result(_Stored):
    slide_id: int
    verdict: str
    reason: str | None
    malignancy: float | None
    anomaly_score: float | None
    anomalous: bool | None
    needs_rescan: bool | None
    unread_mm2: float | None
    model: str
    undeliverable: str | None


@dataclass(frozen=True, kw_only=True)
class OfferedField:
    """A field that reviewers are asked to label."""

    why: str
    x_px: int
    y_px: int
    width_px: int
    height_px: int
    # The name of its picture among the result's files.
    artifact: str
    mpp: float
    malignancy: float | None
