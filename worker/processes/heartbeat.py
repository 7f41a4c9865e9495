"""How a process tells the others, through the database, that it is alive."""

import os
import socket
from functools import partial

from sqlalchemy import delete, insert

from worker.context import Context
from worker.periodic import Periodic
from worker.storage.tables import now, workers

HEARTBEAT_S = 5


def process_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


def heartbeat(context: Context, task: str, device: str | None = None, name: str | None = None) -> Periodic:
    beating = partial(beat, context, task, name or process_name(os.getpid()), device)
    return Periodic(HEARTBEAT_S, beating, "Cannot reach the database.", at_once=True)


def beat(context: Context, task: str, name: str, device: str | None = None) -> None:
    with context.database.write() as connection:
        connection.execute(delete(workers).where(workers.c.name == name))
        connection.execute(insert(workers), {"name": name, "task": task, "device": device, "heartbeat_at": now()})
