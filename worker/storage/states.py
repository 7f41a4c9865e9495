"""The states that scans, jobs, deliveries and watched files can be in."""

from enum import IntEnum, StrEnum


class Status(StrEnum):
    """What the record shows of a scan's state."""

    RECEIVING = "receiving"
    QUEUED = "queued"
    RUNNING = "running"
    ANALYZED = "analyzed"
    SKIPPED = "skipped"
    FAILED = "failed"


class State(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    RUNNING = "running"
    ANALYZED = "analyzed"
    REANALYSIS_FAILED = "reanalysis_failed"
    SKIPPED = "skipped"
    FAILED = "failed"
    CANCELLED = "cancelled"
    CONFLICT = "conflict"
    DISCARDED = "discarded"
    WITHDRAWN = "withdrawn"
    MERGED = "merged"

    @property
    def status(self) -> Status:
        return _STATUS_OF_STATE.get(self) or Status(self.value)


_STATUS_OF_STATE = {
    State.REANALYSIS_FAILED: Status.ANALYZED,
    State.CANCELLED: Status.FAILED,
    State.CONFLICT: Status.FAILED,
    State.DISCARDED: Status.SKIPPED,
    State.WITHDRAWN: Status.SKIPPED,
    State.MERGED: Status.SKIPPED,
}


class JobStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    ANALYZED = "analyzed"
    SKIPPED = "skipped"
    FAILED = "failed"
    CANCELLED = "cancelled"


class DeliveryStatus(StrEnum):
    AWAITING_RELEASE = "awaiting_release"
    QUEUED = "queued"
    RUNNING = "running"
    DELIVERED = "delivered"
    REFUSED = "refused"
    CANCELLED = "cancelled"
    TO_REMOVE = "to_remove"


class FileStatus(StrEnum):
    NEW = "new"
    TAKEN = "taken"
    REFUSED = "refused"
    ERASED = "erased"


class Priority(IntEnum):
    SHADOW = 0
    BACKFILL = 1
    NORMAL = 2
    URGENT = 3


ACTIVE = (Status.QUEUED, Status.RUNNING)
FINAL = (Status.ANALYZED, Status.SKIPPED, Status.FAILED)
UNDER_WAY = (State.RECEIVING, State.QUEUED, State.RUNNING)
# Such a scan has no instances, and no result that stands.
RETIRED = (State.DISCARDED, State.WITHDRAWN, State.MERGED)
OUT_OF_USE = (State.CONFLICT, *RETIRED)
OPEN_DELIVERIES = (*ACTIVE, DeliveryStatus.AWAITING_RELEASE, DeliveryStatus.REFUSED)
