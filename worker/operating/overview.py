"""Reads the state of the queue."""

import shutil
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from statistics import median
from typing import Any

from sqlalchemy import Connection, func, select

from worker.config.settings import Settings
from worker.lifecycle.deliveries import AWAITING_RELEASE, having
from worker.operating.attention import count_lingering, disk_use_mb, oldest_lingering, refusals, removals
from worker.operating.problems import judge
from worker.operating.queue_state import (
    DestinationState,
    FailedScan,
    FolderState,
    LiveWorker,
    QueueFacts,
    QueueState,
    RecentWork,
)
from worker.operating.waiting import Window, jobs_in, pending_deliveries, scans_in, unreleased_reports
from worker.storage.presence import FOLDER, LIVE_WITHIN, is_paused
from worker.storage.reasons import DeliveryReason
from worker.storage.states import ACTIVE, DeliveryStatus, Status
from worker.storage.tables import deliveries, folders, jobs, now, scans, workers

FIRST_ROWS, IDS_AT_ONCE = Window(), 1000
BIN, BIN_COUNT = timedelta(minutes=5), 24
TROUBLED = (DeliveryStatus.REFUSED, DeliveryStatus.TO_REMOVE)


def queue_state(connection: Connection, settings: Settings, window: Window = FIRST_ROWS) -> QueueState:
    """The window applies to every list but the removals, which are all there."""
    of_jobs = select(
        func.min(jobs.c.created_at).filter(~jobs.c.shadow),
        func.count(jobs.c.reason).filter(~jobs.c.shadow),
        func.count().filter(jobs.c.status == Status.RUNNING),
        func.count().filter(jobs.c.status == Status.QUEUED),
    )
    oldest, retried, running, queued = connection.execute(of_jobs.where(jobs.c.status.in_(ACTIVE))).one()
    reports = func.count(deliveries.c.result_id.distinct())
    of_reports = select(reports, reports.filter(deliveries.c.reason.is_not(None))).where(having(AWAITING_RELEASE))
    unreleased, doubted = connection.execute(of_reports).one()
    counts, destinations, to_remove = _counts(connection), _destinations(connection, settings), removals(connection)
    live, failed = _live_workers(connection), scans_in(connection, Status.FAILED, window)
    disk_mb = disk_use_mb(connection, [scan.id for scan in failed])
    free_gb = shutil.disk_usage(settings.data_dir).free / 1e9 if settings.data_dir.exists() else None
    totals = {
        "removals": len(to_remove),
        "failed": counts[Status.FAILED],
        "needs_attention": count_lingering(connection),
        "refused": sum(destination.refused for destination in destinations),
        "to_release": unreleased,
        "sending": sum(destination.pending for destination in destinations),
        "running": running,
        "queued": queued,
        "receiving": counts[Status.RECEIVING],
    }
    facts = QueueFacts(
        paused=is_paused(connection),
        counts=counts,
        totals=totals,
        retried_job_count=retried,
        doubted_report_count=doubted,
        oldest_job_s=_age_s(oldest) if oldest else None,
        running=jobs_in(connection, Status.RUNNING, window),
        queued=jobs_in(connection, Status.QUEUED, window),
        receiving=scans_in(connection, Status.RECEIVING, window),
        failed=[FailedScan(**vars(scan), disk_mb=disk_mb[scan.id]) for scan in failed],
        needs_attention=oldest_lingering(connection, window),
        needs_attention_count=totals["needs_attention"],
        workers=live,
        folders=_folders(connection, settings, {worker.task for worker in live}),
        destinations=destinations,
        troubled_deliveries=[*to_remove, *refusals(connection, window)],
        sending=pending_deliveries(connection, window),
        to_release=unreleased_reports(connection, window),
        disk_free_gb=free_gb,
        disk_is_low=free_gb is not None and free_gb <= settings.min_free_gb,
    )
    return judge(facts, settings)


def file_paths(connection: Connection, slide_ids: list[int]) -> dict[int, str]:
    """Of those that came from a watched folder."""
    named = select(scans.c.id, scans.c.file_path).where(scans.c.file_path.is_not(None))
    return {
        slide_id: file_path
        for start in range(0, len(slide_ids), IDS_AT_ONCE)
        for slide_id, file_path in connection.execute(
            named.where(scans.c.id.in_(slide_ids[start : start + IDS_AT_ONCE]))
        )
    }


def recent_work(connection: Connection) -> list[RecentWork]:
    """For each five minutes of the last two hours."""
    start, latencies_s = now() - BIN * BIN_COUNT, defaultdict(list)
    for job in connection.execute(
        select(*jobs.c["status", "created_at", "finished_at"]).where(jobs.c.finished_at > start)
    ):
        if job.status == Status.ANALYZED:
            latencies_s[min((job.finished_at - start) // BIN, BIN_COUNT - 1)].append(
                (job.finished_at - job.created_at).total_seconds()
            )
    return [
        RecentWork(start + BIN * index, len(latencies_s[index]), median(latencies_s[index] or [0]))
        for index in range(BIN_COUNT)
    ]


def _live_workers(connection: Connection) -> list[LiveWorker]:
    live = select(workers).where(workers.c.heartbeat_at > now() - LIVE_WITHIN).order_by(*workers.c["task", "name"])
    return [
        LiveWorker(row.name, row.task, row.device, row.heartbeat_at, _age_s(row.heartbeat_at))
        for row in connection.execute(live)
    ]


def _counts(connection: Connection) -> dict[str, int]:
    counts = {
        status.value: connection.scalar(select(func.count()).where(scans.c.status == status)) or 0
        for status in Status
        if status != Status.ANALYZED
    }
    # Nearly all slides are analyzed, and counting all is much faster than comparing each.
    counts[Status.ANALYZED.value] = (connection.scalar(select(func.count()).select_from(scans)) or 0) - sum(
        counts.values()
    )
    return {status.value: counts[status] for status in Status}


def _folders(connection: Connection, settings: Settings, live_tasks: set[str]) -> list[FolderState]:
    """Those in the settings, and those that a running service got by --watch."""
    looks = {row.name: row for row in connection.execute(select(folders))}
    names = {folder.name for folder in settings.watched_folders}
    names |= {task.removeprefix(FOLDER) for task in live_tasks if task.startswith(FOLDER)}
    found = []
    for name in sorted(names):
        entry = FolderState(name)
        if look := looks.get(name):
            entry = FolderState(name, look.waiting, look.ignored, _age_s(look.checked_at), look.problem)
        found.append(entry if FOLDER + name in live_tasks else replace(entry, problem="No process is watching it."))
    return found


def _destinations(connection: Connection, settings: Settings) -> list[DestinationState]:
    columns = {"pending": ACTIVE, **{status.value: [status] for status in (DeliveryStatus.AWAITING_RELEASE, *TROUBLED)}}
    found = {name: DestinationState(name) for name in settings.destination_names}
    earliest = func.min(deliveries.c.created_at), func.min(deliveries.c.due_at)
    error = func.nullif(deliveries.c.reason, DeliveryReason.AWAITING_COMMITMENT.value)
    for title, statuses in columns.items():
        grouped = select(deliveries.c.destination, func.count(), *earliest, func.max(error))
        for name, count, oldest, due, reason in connection.execute(
            grouped.where(deliveries.c.status.in_(statuses)).group_by(deliveries.c.destination)
        ):
            figures: dict[str, Any] = {title: count}
            if title == "pending":
                figures |= {"oldest_pending_s": _age_s(oldest), "overdue_s": _age_s(due), "last_error": reason}
            found[name] = replace(found.get(name, DestinationState(name)), **figures)
    return [found[name] for name in sorted(found)]


def _age_s(moment: datetime) -> float:
    return round((now() - moment).total_seconds(), 1)
