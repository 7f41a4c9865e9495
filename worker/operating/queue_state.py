"""What `status`, the console and the metrics say of the queue."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from worker.operating.attention import LingeringScan, Removal, TroubledDelivery
from worker.operating.waiting import ListedJob, ListedScan, PendingDelivery, UnreleasedReport

ListName = Literal["failed", "needs_attention", "refused", "to_release", "sending", "running", "queued", "receiving"]


@dataclass(frozen=True)
class FailedScan(ListedScan):
    disk_mb: float


@dataclass(frozen=True)
class LiveWorker:
    name: str
    task: str
    device: str | None
    heartbeat_at: datetime
    heartbeat_s: float


@dataclass(frozen=True)
class FolderState:
    name: str
    waiting: int = 0
    ignored: int = 0
    checked_s: float | None = None
    problem: str | None = None


@dataclass(frozen=True)
class DestinationState:
    name: str
    pending: int = 0
    awaiting_release: int = 0
    refused: int = 0
    to_remove: int = 0
    oldest_pending_s: float | None = None
    # Since the earliest pending delivery became due. It is negative until then.
    overdue_s: float | None = None
    last_error: str | None = None


@dataclass(frozen=True)
class RecentWork:
    """Of five minutes: the jobs finished, and their median time from queue to result."""

    start: Annotated[datetime, Field(serialization_alias="from")]
    analyzed: int
    latency_s: float


@dataclass(frozen=True, kw_only=True)
class QueueFacts:
    """Its only patient data are the UIDs of objects to remove, and the `file_path` of slides from watched folders."""

    paused: bool
    # By status.
    counts: dict[str, int]
    # The full length of each list, by its `ListName`, and the number of `removals`.
    totals: dict[str, int]
    retried_job_count: int
    # Of those that await release, the ones whose patient is in doubt.
    doubted_report_count: int
    oldest_job_s: float | None
    running: list[ListedJob]
    queued: list[ListedJob]
    receiving: list[ListedScan]
    failed: list[FailedScan]
    needs_attention: list[LingeringScan]
    needs_attention_count: int
    workers: list[LiveWorker]
    folders: list[FolderState]
    destinations: list[DestinationState]
    troubled_deliveries: list[Removal | TroubledDelivery]
    sending: list[PendingDelivery]
    to_release: list[UnreleasedReport]
    disk_free_gb: float | None
    disk_is_low: bool

    @property
    def has_analysis_worker(self) -> bool:
        return any(worker.task == "analysis" for worker in self.workers)


@dataclass(frozen=True, kw_only=True)
class QueueState(QueueFacts):
    # One line that says whether all is well. It is if there are no problems.
    headline: str
    problems: list[str]


@dataclass(frozen=True, kw_only=True)
class QueueReport(QueueState):
    """The queue, with the last two hours' work."""

    recent: list[RecentWork]
