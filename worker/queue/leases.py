"""Claiming a job or a delivery, so that however often its id is published, one worker has it at a time."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Row, Table, and_, update

from worker.config.settings import Settings
from worker.db.tables import Status, now

log = logging.getLogger(__name__)

MAX_DELAY_S = 300


def after(seconds: float) -> datetime:
    return now() + timedelta(seconds=seconds)


def is_due(table: Table) -> ColumnElement[bool]:
    return and_(table.c.status == Status.QUEUED, table.c.due_at <= now())


def backoff_s(settings: Settings, attempts: int) -> float:
    return float(min(settings.retry_delay_s * 2 ** min(attempts - 1, 30), MAX_DELAY_S))


def queued_again(reason: str | None, delay_s: float = 0) -> dict[str, Any]:
    return {"status": Status.QUEUED, "reason": reason, "due_at": after(delay_s), "published_at": None}


def claim(connection: Connection, table: Table, row_id: int, worker: str, lease_s: float) -> Row[Any] | None:
    taking = update(table).where(table.c.id == row_id, is_due(table))
    return connection.execute(
        taking.values(
            status=Status.RUNNING,
            attempts=table.c.attempts + 1,
            worker=worker,
            started_at=now(),
            lease_until=after(lease_s),
        ).returning(table)
    ).first()


def change_if_held(connection: Connection, table: Table, claimed: Row[Any], **columns: Any) -> bool:
    """False if the claim was cancelled or given to another worker meanwhile."""
    still_held = and_(
        table.c.id == claimed.id, table.c.status == Status.RUNNING, table.c.started_at == claimed.started_at
    )
    return connection.execute(update(table).where(still_held).values(**columns)).rowcount == 1


@dataclass
class Every:
    """Calls a function from a thread of its own while the `with` block runs. An error does not stop it."""

    interval_s: float
    action: Callable[[], object]
    failure: str
    at_once: bool = False

    def __enter__(self) -> Self:
        self._stopped, self._woken = False, threading.Event()
        if self.at_once:
            self._woken.set()
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._woken.set()

    def wake(self) -> None:
        self._woken.set()

    def _run(self) -> None:
        is_failing = False
        while True:
            self._woken.wait(self.interval_s)
            self._woken.clear()
            if self._stopped:
                return
            try:
                self.action()
                is_failing = False
            except Exception:
                if not is_failing:
                    log.exception(self.failure)
                is_failing = True
