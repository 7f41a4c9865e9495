"""Celery carries ids and nothing else. What the broker loses is published again from the database."""

import hashlib
import threading
from datetime import timedelta
from queue import Empty
from typing import Any

from celery import Celery
from celery.app.control import Control
from kombu.exceptions import ChannelError
from kombu.transport import filesystem
from sqlalchemy import ColumnElement, Table, select, true

from worker.config.settings import Settings
from worker.context import Context
from worker.lifecycle.claims import is_due, note_published
from worker.lifecycle.deliveries import has_its_turn
from worker.storage.presence import is_paused
from worker.storage.spool import private_folder
from worker.storage.tables import deliveries, jobs, now

ANALYSIS_QUEUE = "analysis"
ANALYZE, DELIVER = "histogate.analyze", "histogate.deliver"
BATCH_SIZE = 200
# A row that was published this long ago, while its queue is empty, has lost its message.
LOST_AFTER = timedelta(seconds=5)


class _FolderChannel(filesystem.Channel):
    def _get(self, queue: str) -> Any:  # type: ignore[override]
        """kombu can take a message before it is written. It then counts as lost, and is published again."""
        try:
            return super()._get(queue)  # type: ignore[no-untyped-call]
        except ValueError:
            raise Empty from None


class FolderTransport(filesystem.Transport):
    Channel = _FolderChannel


class _NoControl(Control):  # type: ignore[misc]
    def broadcast(self, *_: object, **__: object) -> None:
        raise SystemExit("Error: Celery's remote control needs Redis. Set broker_url, or use `histogate status`.")


def delivery_queue(destination: str) -> str:
    """Each destination has its own queue and process, so a slow one delays no other."""
    return f"delivery-{hashlib.sha256(destination.encode()).hexdigest()[:12]}"


def celery_app(settings: Settings) -> Celery:
    options: dict[str, Any] = {"socket_timeout": 10, "socket_connect_timeout": 3}
    if not settings.broker_url:
        folder = private_folder(settings.data_dir / "broker")
        messages = str(private_folder(folder / "messages"))
        options = {
            "data_folder_in": messages,
            "data_folder_out": messages,
            "control_folder": str(private_folder(folder / "control")),
            "polling_interval": 0.03,
        }
    # kombu warns about a missing host name, even where none is used.
    broker, is_redis = settings.broker_url or "localhost", bool(settings.broker_url)
    app = Celery("histogate", broker=broker, set_as_current=False, control=None if is_redis else _NoControl)
    queues = [ANALYSIS_QUEUE, *map(delivery_queue, settings.destination_names)]
    app.conf.update(
        broker_transport=None if settings.broker_url else f"{__name__}:FolderTransport",
        broker_transport_options=options,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_queues={name: {"exchange": name, "routing_key": name} for name in queues},
        task_default_queue=ANALYSIS_QUEUE,
        task_ignore_result=True,
        # The row's lease brings back the work of a dead worker, so messages are acknowledged on receipt.
        task_acks_late=False,
        worker_prefetch_multiplier=1,
        # A busy worker leaves the next task to an idle one.
        worker_disable_prefetch=is_redis,
        worker_enable_remote_control=is_redis,
        worker_send_task_events=is_redis,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


class Publisher:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.app = celery_app(context.settings)
        self._connection = self.app.connection_for_write()
        self._lock = threading.Lock()

    def publish_jobs(self, *, lost_too: bool = False) -> None:
        with self.context.database.read() as connection:
            if is_paused(connection):
                return
        self._publish(ANALYZE, ANALYSIS_QUEUE, jobs, true(), lost_too=lost_too)

    def publish_deliveries(self, *, lost_too: bool = False) -> None:
        for name in self.context.settings.destination_names:
            ready = (deliveries.c.destination == name) & has_its_turn()
            self._publish(DELIVER, delivery_queue(name), deliveries, ready, lost_too=lost_too)

    def check(self) -> None:
        self._connection.ensure_connection(max_retries=0)

    def _publish(self, task: str, queue: str, table: Table, of_queue: ColumnElement[bool], *, lost_too: bool) -> None:
        unpublished: ColumnElement[bool] = table.c.published_at.is_(None)
        with self._lock:
            try:
                self.check()
                if lost_too and self._is_empty(queue):
                    unpublished |= table.c.published_at < now() - LOST_AFTER
                due = select(table.c.id).where(is_due(table), of_queue, unpublished)
                with self.context.database.read() as connection:
                    ids = connection.scalars(due.order_by(table.c.priority.desc(), table.c.id).limit(BATCH_SIZE)).all()
                if not ids:
                    return
                with self.context.database.write() as connection:
                    note_published(connection, table, ids)
                for row_id in ids:
                    self.app.send_task(task, [row_id], queue=queue, connection=self._connection, retry=False)
            except Exception:
                self._connection.collect()
                self._connection = self.app.connection_for_write()
                raise

    def _is_empty(self, queue: str) -> bool:
        try:
            return bool(self._connection.default_channel.queue_declare(queue, passive=True).message_count == 0)
        except ChannelError:
            # Redis has no key for an empty list.
            return True
