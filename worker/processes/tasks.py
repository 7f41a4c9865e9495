"""The Celery tasks. Each takes the id of a row, and fails if an attempt at it failed."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from celery import Celery

from pipeline.errors import HistogateError
from worker.analysis.errors import DeviceError
from worker.config.settings import Settings
from worker.context import Context
from worker.logs import describe_error
from worker.processes.broker import ANALYZE, DELIVER, Publisher
from worker.processes.exits import EXIT_CRASHED
from worker.processes.heartbeat import process_name

if TYPE_CHECKING:
    from worker.analysis.task import AnalysisTask
    from worker.delivery.task import DeliveryTask

log = logging.getLogger(__name__)

# Time for the event of the failure to leave a process that must end.
EXIT_DELAY_S = 0.2


class TaskFailedError(HistogateError):
    """The only error that Celery gets to see. Any other might quote a header, and would be published as an event."""


class Tasks:
    """Registers the tasks with an app. A process loads only what its own tasks need."""

    def __init__(self, app: Celery, settings: Settings) -> None:
        self.settings, self._is_ending = settings, False

        def analyze(job_id: int) -> None:
            self._run(lambda: self.analysis.run(job_id))

        def deliver(delivery_id: int) -> None:
            self._run(lambda: self.delivery.run(delivery_id))

        def discard(_row_id: int) -> None:
            """A broker may still hold such messages after an upgrade. The sweep publishes their rows again."""

        for name, task in ((ANALYZE, analyze), (DELIVER, deliver), ("histogate.run", discard)):
            app.task(task, name=name, shared=False, throws=(TaskFailedError,))

    @cached_property
    def context(self) -> Context:
        return Context.create(self.settings)

    @cached_property
    def analysis(self) -> "AnalysisTask":
        from worker.analysis.task import AnalysisTask

        publisher = Publisher(self.context)

        def publish_deliveries() -> None:
            # If the broker is away, the sweep publishes them later.
            with suppress(Exception):
                publisher.publish_deliveries()

        return AnalysisTask(self.context, process_name(os.getpid()), publish_deliveries)

    @cached_property
    def delivery(self) -> "DeliveryTask":
        from worker.delivery.task import DeliveryTask

        return DeliveryTask(self.context, process_name(os.getpid()))

    def _run(self, attempt: Callable[[], list[str]]) -> None:
        if self._is_ending:
            return
        try:
            causes = attempt()
        except DeviceError as error:
            log.exception("Stopped:")
            causes, self._is_ending = [describe_error(error)], True
            threading.Timer(EXIT_DELAY_S, os._exit, [EXIT_CRASHED]).start()
        except Exception as error:
            log.exception("Could not finish a task. The sweep will bring it back.")
            causes = [describe_error(error)]
        # Outside the handlers, so that the traceback holds no earlier error.
        if causes:
            raise TaskFailedError(" ".join(causes))
