"""What running processes learn of each other from the database: who is alive, and whether the queue is paused."""

from datetime import timedelta

from sqlalchemy import Connection, select

from worker.config.settings import Settings
from worker.storage.tables import flags, now, workers

PAUSED = "paused"
# The task of a process that analyzes.
ANALYSIS = "analysis"
LISTENER, SWEEP = "listener", "sweep"
# How the task of a watcher starts; its folder's name follows.
FOLDER = "folder "
# Likewise for a process that delivers to one destination.
DELIVERY = "delivery to "
LIVE_WITHIN = timedelta(seconds=30)


def is_paused(connection: Connection) -> bool:
    return connection.scalar(select(flags.c.id).where(flags.c.name == PAUSED)) is not None


def served_destinations(connection: Connection, settings: Settings) -> set[str]:
    """Those in the settings, and those that a running service got by --send-to."""
    live = select(workers.c.task).where(
        workers.c.heartbeat_at > now() - LIVE_WITHIN, workers.c.task.startswith(DELIVERY)
    )
    return {*settings.destination_names, *(task.removeprefix(DELIVERY) for task in connection.scalars(live))}
