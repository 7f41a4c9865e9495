"""Reads the state of the queue."""

import shutil
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from statistics import median
from typing import Any

from sqlalchemy import Connection, func, select

from worker.config.settings import Settings
from worker.operating.attention import count_lingering, disk_use_mb, oldest_lingering, refusals, removals
from worker.operating.queue_state import (
    DestinationState,
    FailedScan,
    FolderState,
    ListedJob,
    ListedScan,
    LiveWorker,
    QueueState,
    RecentWork,
)
from worker.storage.presence import FOLDER, LIVE_WITHIN, is_paused
from worker.storage.rows import fetch
from worker.storage.states import ACTIVE, DeliveryStatus, Status
from worker.storage.tables import deliveries, folders, jobs, now, scans, workers

SHOWN, IDS_AT_ONCE = 20, 1000
BIN, BIN_COUNT = timedelta(minutes=5), 24
TROUBLED = (DeliveryStatus.REFUSED, DeliveryStatus.TO_REMOVE)


def queue_state(connection: Connection, settings: Settings) -> QueueState:
    oldest = connection.scalar(select(func.min(jobs.c.created_at)).where(jobs.c.status.in_(ACTIVE), ~jobs.c.shadow))
    live, failed = _live_workers(connection), _scans_in(connection, Status.FAILED)
    disk_mb = disk_use_mb(connection, [scan.id for scan in failed])
    free_gb = shutil.disk_usage(settings.data_dir).free / 1e9 if settings.data_dir.exists() else None
    return QueueState(
        paused=is_paused(connection),
        counts=_counts(connection),
        oldest_job_s=_age_s(oldest) if oldest else None,
        running=_jobs_in(connection, Status.RUNNING),
        queued=_jobs_in(connection, Status.QUEUED),
        receiving=_scans_in(connection, Status.RECEIVING),
        failed=[FailedScan(**vars(scan), disk_mb=disk_mb[scan.id]) for scan in failed],
        needs_attention=oldest_lingering(connection, SHOWN),
        needs_attention_count=count_lingering(connection),
        workers=live,
        folders=_folders(connection, settings, {worker.task for worker in live}),
        destinations=_destinations(connection, settings),
        troubled_deliveries=[*removals(connection), *refusals(connection, SHOWN)],
        disk_free_gb=free_gb,
        disk_is_low=free_gb is not None and free_gb <= settings.min_free_gb,
    )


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


def _scans_in(connection: Connection, status: Status) -> list[ListedScan]:
    shown = select(*scans.c["id", "state", "version", "reason", "held_against_id", "sender", "file_path"])
    ordered = shown.where(scans.c.status == status).order_by(scans.c.suspicion.desc(), scans.c.id.desc())
    return fetch(connection, ListedScan, ordered.limit(SHOWN))


def _jobs_in(connection: Connection, status: Status) -> list[ListedJob]:
    shown = select(
        *jobs.c["slide_id", "priority", "progress", "attempts", "reason", "worker", "shadow"], scans.c.version
    ).join_from(jobs, scans)
    ordered = shown.where(jobs.c.status == status).order_by(jobs.c.priority.desc(), jobs.c.id)
    return fetch(connection, ListedJob, ordered.limit(SHOWN))


def _live_workers(connection: Connection) -> list[LiveWorker]:
    live = select(workers).where(workers.c.heartbeat_at > now() - LIVE_WITHIN).order_by(workers.c.task)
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
    for title, statuses in columns.items():
        grouped = select(
            deliveries.c.destination, func.count(), func.min(deliveries.c.created_at), func.max(deliveries.c.reason)
        )
        for name, count, oldest, reason in connection.execute(
            grouped.where(deliveries.c.status.in_(statuses)).group_by(deliveries.c.destination)
        ):
            figures: dict[str, Any] = {title: count}
            if title == "pending":
                figures |= {"oldest_pending_s": _age_s(oldest), "last_error": reason}
            found[name] = replace(found.get(name, DestinationState(name)), **figures)
    return list(found.values())


def _age_s(moment: datetime) -> float:
    return round((now() - moment).total_seconds(), 1)
