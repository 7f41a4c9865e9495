"""Runs parts of the service as child processes, starts them again when they die, and runs the sweep."""

import logging
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from sqlalchemy import delete

from pipeline.errors import HistogateError
from worker.context import Context
from worker.lifecycle.jobs import EXIT_OUT_OF_MEMORY, EXIT_STALLED, hand_back, running_jobs
from worker.periodic import Periodic
from worker.processes import components as components
from worker.processes import sweep
from worker.processes.heartbeat import process_name
from worker.storage.presence import ANALYSIS, DELIVERY, FOLDER
from worker.storage.tables import jobs, workers

log = logging.getLogger(__name__)

MIN_RESTART_INTERVAL_S = 2
DEATHS = {
    EXIT_STALLED: "The analysis made no progress within stall_timeout_s.",
    EXIT_OUT_OF_MEMORY: "The analysis needed more memory than job_memory_gb.",
    -signal.SIGKILL: "The worker was killed, perhaps for lack of memory.",
}


def worker_components(context: Context) -> list[str]:
    return [ANALYSIS, *(DELIVERY + name for name in context.settings.destination_names)]


def folder_components(context: Context) -> list[str]:
    return [FOLDER + folder.name for folder in context.settings.watched_folders]


class Supervisor:
    def __init__(self, context: Context, names: list[str]) -> None:
        components.check_exposure(context.settings, names)
        self.context, self.names = context, names
        self.children: dict[str, subprocess.Popen[str]] = {}
        self._started_at: dict[str, float] = {}
        self._stack = ExitStack()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        """Returns once every part is ready."""
        with ExitStack() as stack:
            stack.callback(self._stop)
            for name in self.names:
                self._start(name)
            for name, child in self.children.items():
                assert child.stdout
                if "ready\n" not in child.stdout:
                    raise HistogateError(f"The {name} process could not start; the line above says why.")
            stack.enter_context(Periodic(0.2, self._revive, "Cannot restart a process."))
            if ANALYSIS in self.names:
                stack.enter_context(sweep.sweeping(self.context))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start(self, name: str) -> None:
        # -P keeps a folder named `worker` in the current directory from standing in for ours.
        command = [sys.executable, "-P", "-m", "worker.processes.components", name]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.children[name], self._started_at[name] = child, time.monotonic()
        assert child.stdin
        with suppress(BrokenPipeError):
            print(self.context.settings.model_dump_json(), file=child.stdin, flush=True)

    def _revive(self) -> None:
        for name, child in list(self.children.items()):
            if child.poll() is None or time.monotonic() - self._started_at[name] < MIN_RESTART_INTERVAL_S:
                continue
            with self._lock:
                if name not in self.children:
                    return
                log.warning("The %s process ended with status %d. Starting another.", name, child.returncode)
                self._start(name)
            self._clean_up_after(child)

    def _stop(self) -> None:
        """Nothing needs a gentle end: an unanswered sender sends again, and running work is handed back."""
        with self._lock:
            children, self.children = list(self.children.values()), {}
        for child in children:
            child.terminate()
        for child in children:
            with suppress(Exception):
                self._clean_up_after(child)

    def _clean_up_after(self, child: subprocess.Popen[str]) -> None:
        """If the database is away, the lease does the same a little later."""
        with suppress(BrokenPipeError), child:
            pass
        name = process_name(child.pid)
        with self.context.database.write() as connection:
            connection.execute(delete(workers).where(workers.c.name == name))
            if child.returncode == -signal.SIGTERM:
                for job in running_jobs(connection, jobs.c.worker == name):
                    hand_back(connection, job, "The worker was stopped.")
        cause = DEATHS.get(child.returncode, f"The worker ended with status {child.returncode}.")
        sweep.reclaim(self.context, lambda table: table.c.worker == name, cause)


def run_until_stopped(context: Context, names: list[str], on_ready: Callable[[], None] = lambda: None) -> None:
    stop_on_sigterm()
    with suppress(KeyboardInterrupt), Supervisor(context, names):
        on_ready()
        threading.Event().wait()


def stop_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
