"""Probes and Prometheus metrics. None holds patient data, so none needs a sign-in."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily

from worker.operating.overview import queue_state, recent_work
from worker.operating.queue_state import FolderState, QueueState, RecentWork
from worker.results.rescans import RescanCounts, count_rescans
from worker.web.access import OwnContext

router = APIRouter(tags=["Monitoring"], default_response_class=PlainTextResponse)


@router.get("/healthz")
def healthz() -> str:
    """The console's process is alive."""
    return "ok"


@router.get("/readyz")
def readyz(context: OwnContext) -> Response:
    """The database answers, the disk has room, and an analysis worker is alive."""
    with context.database.read() as connection:
        state = queue_state(connection, context.settings)
    if state.disk_is_low:
        return PlainTextResponse("The disk is nearly full.", 503)
    if not state.has_analysis_worker:
        return PlainTextResponse("No analysis worker is running.", 503)
    return PlainTextResponse("ok")


@router.get("/metrics")
def metrics(context: OwnContext) -> Response:
    with context.database.read() as connection:
        gauges = _Gauges(
            queue_state(connection, context.settings), recent_work(connection)[-1], count_rescans(connection)
        )
    return Response(generate_latest(gauges), media_type=CONTENT_TYPE_LATEST)


@dataclass
class _Gauges:
    state: QueueState
    latest: RecentWork
    rescans: RescanCounts

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = self.state
        for name, meaning, figure in (
            ("oldest_job_seconds", "Age of the oldest unfinished job.", state.oldest_job_s),
            ("paused", "Whether analysis is paused.", state.paused),
            ("disk_free_bytes", "Free space beside the spool.", (state.disk_free_gb or 0) * 1e9),
            ("analyzed_recently", "Jobs analyzed in the last five minutes.", self.latest.analyzed),
            ("latency_seconds", "Their median time from queue to result.", self.latest.latency_s),
            ("needs_rescan", "Scans whose current result asks for a rescan.", self.rescans.needed),
            ("needs_rescan_last_day", "Those of them received in the last 24 hours.", self.rescans.recently_needed),
            ("quality_checked_last_day", "Scans of that time with a quality result.", self.rescans.recently_checked),
        ):
            yield GaugeMetricFamily(f"histogate_{name}", meaning, float(figure or 0))
        tasks = Counter({"listener": 0, "analysis": 0, "sweep": 0})
        tasks.update(worker.task.split()[0] for worker in state.workers)
        yield _labeled("slides", "Slides and still images in each state.", "status", state.counts)
        yield _labeled("processes", "Processes with a recent heartbeat.", "task", tasks)
        for name, key, meaning in (
            ("deliveries_pending", "pending", "Deliveries that wait or run."),
            ("deliveries_refused", "refused", "Deliveries that were refused for good."),
            ("deliveries_to_remove", "to_remove", "Objects filed under the wrong patient."),
            ("oldest_delivery_seconds", "oldest_pending_s", "Age of the oldest pending delivery."),
        ):
            yield _labeled(
                name, meaning, "destination", {entry.name: getattr(entry, key) for entry in state.destinations}
            )
        for name, meaning, figure_of in (
            ("folder_files_waiting", "Files that are not taken yet.", attrgetter("waiting")),
            ("folder_checked_seconds", "Time since the last look into the folder.", attrgetter("checked_s")),
            ("folder_problem", "Whether files cannot be taken from it.", _has_problem),
        ):
            yield _labeled(name, meaning, "folder", {entry.name: figure_of(entry) for entry in state.folders})


def _has_problem(folder: FolderState) -> bool:
    return bool(folder.problem)


def _labeled(name: str, meaning: str, label: str, figures: Mapping[str, float | None]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"histogate_{name}", meaning, labels=[label])
    for label_value, figure in figures.items():
        gauge.add_metric([label_value], figure or 0)
    return gauge
