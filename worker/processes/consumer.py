"""How every Celery worker of ours is set up: one task at a time, and a remote control that only looks."""

import logging
import os
import re
import socket
from concurrent.futures import Future
from typing import Any, TypedDict

from celery.concurrency import thread
from celery.worker.control import Panel

from worker.config.settings import Settings
from worker.processes.broker import ANALYSIS_QUEUE, delivery_queue
from worker.processes.exits import EXIT_CRASHED
from worker.storage.presence import ANALYSIS, DELIVERY

log = logging.getLogger(__name__)

# The others would stop a queue behind a live heartbeat, or run two slides under one watchdog.
ALLOWED_CONTROLS = {"enable_events", "disable_events", "heartbeat", "shutdown"}
REFUSAL = "The database decides what runs. Use `histogate cancel`, `pause` or `resume`."


class OneThreadPool(thread.TaskPool):  # type: ignore[misc]
    """The task has a thread of its own, so that the worker answers `celery inspect` meanwhile."""

    def register_with_event_loop(self, loop: Any) -> None:
        self.loop = loop

    def on_apply(self, *arguments: Any, **options: Any) -> Any:
        applied = super().on_apply(*arguments, **options)
        applied.f.add_done_callback(self._finish)
        return applied

    def terminate_job(self, *_: object) -> None:
        """Celery's cold shutdown asks for this. A thread ends only with its process; the lease brings its work back."""
        log.warning("Stopped in the middle of a task, which will be tried again.")
        os._exit(EXIT_CRASHED)

    def _finish(self, task: Future[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            # Celery's own fault. It would count the task as running for ever, and take no other.
            log.error("Stopped:", exc_info=error)
            os._exit(EXIT_CRASHED)
        # The loop would otherwise sleep up to a second before it took the next task.
        self.loop.call_soon(lambda: None)


class WorkerOptions(TypedDict):
    pool: type[OneThreadPool] | str
    concurrency: int
    autoscale: None
    without_heartbeat: bool
    without_mingle: bool
    without_gossip: bool


def queues_by_component(settings: Settings) -> dict[str, str]:
    return {ANALYSIS: ANALYSIS_QUEUE} | {DELIVERY + name: delivery_queue(name) for name in settings.destination_names}


def node_name(component: str) -> str:
    """Such as `analysis.4711@host`."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', component)}.{os.getpid()}@{socket.gethostname()}"


def worker_options(settings: Settings) -> WorkerOptions:
    """Nothing can ask a worker of the embedded broker anything, so that one needs no second thread."""
    return {
        "pool": OneThreadPool if settings.broker_url else "solo",
        "concurrency": 1,
        "autoscale": None,
        "without_heartbeat": not settings.broker_url,
        "without_mingle": True,
        "without_gossip": True,
    }


def restrict_remote_control() -> None:
    for name, command in Panel.meta.items():
        if command.type == "control" and name not in ALLOWED_CONTROLS:
            Panel.data[name] = lambda *_, **__: {"error": REFUSAL}
