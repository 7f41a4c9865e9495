"""The state of the queue, for `status`, the console and the metrics."""

import shutil
from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial
from statistics import median
from typing import Any

from sqlalchemy import Connection, func, select

from worker.config.settings import Settings
from worker.operating.attention import lingering, refusals, removals, with_disk_use
from worker.storage.database import fetch_dicts
from worker.storage.presence import FOLDER, LIVE_WITHIN, is_paused
from worker.storage.states import ACTIVE, DeliveryStatus, Status
from worker.storage.tables import deliveries, folders, jobs, now, scans, workers

SHOWN, IDS_AT_ONCE = 20, 1000
BIN, BIN_COUNT = timedelta(minutes=5), 24
TROUBLED = (DeliveryStatus.REFUSED, DeliveryStatus.TO_REMOVE)


def queue_state(connection: Connection, settings: Settings) -> dict[str, Any]:
    """Its only patient data are the UIDs of objects to remove, and the `file_path` of slides from watched folders."""
    rows = partial(fetch_dicts, connection)

    def slides_in(status: Status) -> list[dict[str, Any]]:
        return rows(
            select(*scans.c["id", "state", "version", "reason", "held_against_id", "sender", "file_path"])
            .where(scans.c.status == status)
            .order_by(scans.c.suspicion.desc(), scans.c.id.desc())
            .limit(SHOWN)
        )

    def jobs_in(status: Status) -> list[dict[str, Any]]:
        shown = select(
            *jobs.c["slide_id", "priority", "progress", "attempts", "reason", "worker", "shadow"], scans.c.version
        ).join_from(jobs, scans)
        return rows(shown.where(jobs.c.status == status).order_by(jobs.c.priority.desc(), jobs.c.id).limit(SHOWN))

    oldest = connection.scalar(select(func.min(jobs.c.created_at)).where(jobs.c.status.in_(ACTIVE), ~jobs.c.shadow))
    live = rows(
        select(*workers.c["name", "task", "device", "heartbeat_at"])
        .where(workers.c.heartbeat_at > now() - LIVE_WITHIN)
        .order_by(workers.c.task)
    )
    disk = shutil.disk_usage(settings.data_dir) if settings.data_dir.exists() else None
    return {
        "paused": is_paused(connection),
        "counts": _counts(connection),
        "oldest_job_s": _age_s(oldest) if oldest else None,
        "running": jobs_in(Status.RUNNING),
        "queued": jobs_in(Status.QUEUED),
        "receiving": slides_in(Status.RECEIVING),
        "failed": with_disk_use(connection, slides_in(Status.FAILED)),
        **lingering(connection, SHOWN),
        "workers": [worker | {"heartbeat_s": _age_s(worker["heartbeat_at"])} for worker in live],
        "folders": _folders(connection, settings, {worker["task"] for worker in live}),
        "destinations": _destinations(connection, settings),
        "troubled_deliveries": [*removals(connection), *refusals(connection, SHOWN)],
        "disk_free_gb": disk and disk.free / 1e9,
        "disk_is_low": bool(disk and disk.free / 1e9 <= settings.min_free_gb),
    }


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


def recent_work(connection: Connection) -> list[dict[str, Any]]:
    """For each five minutes of the last two hours: jobs finished, and their median time from queue to result."""
    start, latencies_s = now() - BIN * BIN_COUNT, defaultdict(list)
    for job in connection.execute(
        select(*jobs.c["status", "created_at", "finished_at"]).where(jobs.c.finished_at > start)
    ):
        if job.status == Status.ANALYZED:
            latencies_s[min((job.finished_at - start) // BIN, BIN_COUNT - 1)].append(
                (job.finished_at - job.created_at).total_seconds()
            )
    return [
        {
            "from": start + BIN * index,
            "analyzed": len(latencies_s[index]),
            "latency_s": median(latencies_s[index] or [0]),
        }
        for index in range(BIN_COUNT)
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


def _folders(connection: Connection, settings: Settings, live_tasks: set[str]) -> list[dict[str, Any]]:
    """Those in the settings, and those that a running service got by --watch."""
    looks = {row.name: row for row in connection.execute(select(folders))}
    names = {folder.name for folder in settings.watched_folders}
    names |= {task.removeprefix(FOLDER) for task in live_tasks if task.startswith(FOLDER)}
    found = []
    for name in sorted(names):
        entry: dict[str, Any] = {"name": name, "waiting": 0, "ignored": 0, "checked_s": None, "problem": None}
        if look := looks.get(name):
            entry.update(waiting=look.waiting, ignored=look.ignored, problem=look.problem)
            entry.update(checked_s=_age_s(look.checked_at))
        if FOLDER + name not in live_tasks:
            entry["problem"] = "No process is watching it."
        found.append(entry)
    return found


def _destinations(connection: Connection, settings: Settings) -> list[dict[str, Any]]:
    columns = {"pending": ACTIVE, **{status.value: [status] for status in (DeliveryStatus.AWAITING_RELEASE, *TROUBLED)}}
    found: dict[str, dict[str, Any]] = {}

    def entry(name: str) -> dict[str, Any]:
        return found.setdefault(
            name, {"name": name, **dict.fromkeys(columns, 0), "oldest_pending_s": None, "last_error": None}
        )

    for name in settings.destination_names:
        entry(name)
    for title, statuses in columns.items():
        grouped = select(
            deliveries.c.destination, func.count(), func.min(deliveries.c.created_at), func.max(deliveries.c.reason)
        )
        for name, count, oldest, reason in connection.execute(
            grouped.where(deliveries.c.status.in_(statuses)).group_by(deliveries.c.destination)
        ):
            entry(name)[title] = count
            if title == "pending":
                entry(name).update(oldest_pending_s=_age_s(oldest), last_error=reason)
    return list(found.values())


def _age_s(moment: datetime) -> float:
    return round((now() - moment).total_seconds(), 1)
