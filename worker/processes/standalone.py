"""A worker that was started with `celery -A worker.celery worker`, and so has no supervisor."""

import logging
import os
from contextlib import ExitStack
from typing import Any

from celery.apps.worker import Worker
from celery.utils.nodenames import default_nodename
from sqlalchemy import delete

from dicom_io.header import lenient_values
from pipeline.errors import HistogateError
from worker.logs import configure_logging
from worker.processes.consumer import node_name, queues_by_component, restrict_remote_control, worker_options
from worker.processes.heartbeat import heartbeat, process_name
from worker.processes.sweep import sweeping
from worker.processes.tasks import Tasks
from worker.storage.presence import ANALYSIS
from worker.storage.tables import workers

log = logging.getLogger(__name__)

NOTICE = (
    "This worker runs one task at a time, whatever --pool and --concurrency say. It ends if an analysis hangs or takes "
    "too much memory, so run it under something that starts it again, as `histogate work` does. "
    "Images arrive through `histogate listen`."
)


class StandaloneWorker(Worker):  # type: ignore[misc]
    """Does for itself what the supervisor and its children do, short of starting again."""

    histogate_tasks: Tasks

    def __init__(self, hostname: str | None = None, **options: Any) -> None:
        # Every file that we write may hold patient data.
        os.umask(0o077)
        restrict_remote_control()
        if hostname in (None, default_nodename(None)):
            hostname = node_name("celery")
        super().__init__(hostname=hostname, **options | worker_options(self.histogate_tasks.settings))

    def setup_logging(self, colorize: bool | None = None) -> bool:
        configure_logging("celery", self.logfile)
        # At the debug level, Celery's libraries quote what they send.
        logging.getLogger("celery").setLevel(max(self.loglevel, logging.INFO))
        return True

    def start(self) -> None:
        with lenient_values, ExitStack() as stack:
            try:
                self._prepare(stack)
            except HistogateError as error:
                raise SystemExit(f"Error: {error}") from None
            log.warning(NOTICE)
            super().start()

    def _prepare(self, stack: ExitStack) -> None:
        tasks, chosen = self.histogate_tasks, self.app.amqp.queues.consume_from
        known = queues_by_component(tasks.settings)
        if unknown := set(chosen) - set(known.values()):
            offered = ", ".join(f"{queue} ({component})" for component, queue in known.items())
            raise HistogateError(f"There is no queue {min(unknown)}. These settings have: {offered}.")
        for number, component in enumerate(component for component, queue in known.items() if queue in chosen):
            name = process_name(os.getpid()) + (f"/{number}" if number else "")
            device = tasks.analysis.warm_up() if component == ANALYSIS else None
            stack.callback(self._sign_off, name)
            stack.enter_context(heartbeat(tasks.context, component, device, name))
        stack.enter_context(sweeping(tasks.context))

    def _sign_off(self, name: str) -> None:
        with self.histogate_tasks.context.database.write() as connection:
            connection.execute(delete(workers).where(workers.c.name == name))
