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
from worker.context import Site
from worker.lifecycle.jobs import EXIT_OUT_OF_MEMORY, EXIT_STALLED, hand_back, running_jobs
from worker.periodic import Every
from worker.processes import components as parts
from worker.processes import sweep
from worker.storage.presence import DELIVERY, FOLDER
from worker.storage.tables import jobs, workers
from worker.upkeep.retention import adopt_unrecorded, purge

log = logging.getLogger(__name__)

PURGE_INTERVAL_S, ADOPT_INTERVAL_S = 10, 3600
MIN_RESTART_INTERVAL_S = 2
DEATHS = {
    EXIT_STALLED: "The analysis made no progress within stall_timeout_s.",
    EXIT_OUT_OF_MEMORY: "The analysis needed more memory than job_memory_gb.",
    -signal.SIGKILL: "The worker was killed, perhaps for lack of memory.",
}


def worker_parts(site: Site) -> list[str]:
    return [parts.ANALYSIS, *(DELIVERY + name for name in site.settings.destination_names)]


def folder_parts(site: Site) -> list[str]:
    return [FOLDER + folder.name for folder in site.settings.watched_folders]


class Supervisor:
    def __init__(self, site: Site, names: list[str]) -> None:
        parts.check_exposure(site.settings, names)
        self.site, self.names = site, names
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
            stack.enter_context(Every(0.2, self._revive, "Cannot restart a process."))
            if parts.ANALYSIS in self.names:
                site = self.site
                stack.enter_context(
                    Every(sweep.INTERVAL_S, sweep.Sweep(site).run, "The sweep cannot run now.", at_once=True)
                )
                stack.enter_context(
                    Every(PURGE_INTERVAL_S, lambda: purge(site), "Cannot purge the spool.", at_once=True)
                )
                stack.enter_context(
                    Every(ADOPT_INTERVAL_S, lambda: adopt_unrecorded(site), "Cannot check the spool.", at_once=True)
                )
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
            print(self.site.settings.model_dump_json(), file=child.stdin, flush=True)

    def _revive(self) -> None:
        for name, child in list(self.children.items()):
            if child.poll() is None or time.monotonic() - self._started_at[name] < MIN_RESTART_INTERVAL_S:
                continue
            with self._lock:
                if name not in self.children:
                    return
                log.warning("The %s process ended with status %d. Starting another.", name, child.returncode)
                self._start(name)
            self._bury(child)

    def _stop(self) -> None:
        """Nothing needs a gentle end: an unanswered sender sends again, and running work is handed back."""
        with self._lock:
            children, self.children = list(self.children.values()), {}
        for child in children:
            child.terminate()
        for child in children:
            with suppress(Exception):
                self._bury(child)

    def _bury(self, child: subprocess.Popen[str]) -> None:
        """If the database is away, the lease does the same a little later."""
        with suppress(BrokenPipeError), child:
            pass
        name = parts.process_name(child.pid)
        with self.site.database.write() as connection:
            connection.execute(delete(workers).where(workers.c.name == name))
            if child.returncode == -signal.SIGTERM:
                for job in running_jobs(connection, jobs.c.worker == name):
                    hand_back(connection, job, "The worker was stopped.")
        cause = DEATHS.get(child.returncode, f"The worker ended with status {child.returncode}.")
        sweep.reclaim(self.site, lambda table: table.c.worker == name, cause)


def run_until_stopped(site: Site, names: list[str], on_ready: Callable[[], None] = lambda: None) -> None:
    stop_on_sigterm()
    with suppress(KeyboardInterrupt), Supervisor(site, names):
        on_ready()
        threading.Event().wait()


def stop_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
