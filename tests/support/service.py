"""A site that tests drive: through real processes, or step by step in this one."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import psutil
from sqlalchemy import select, update
from typer.testing import CliRunner

from dicom_io.network.dimse.sender import Client
from dicom_io.network.peers import Peer
from tests.support.waiting import eventually, free_port
from worker.analysis.task import AnalysisTask
from worker.cli.main import app
from worker.config.settings import load_settings
from worker.context import Context
from worker.delivery.task import DeliveryTask
from worker.intake.completion import queue_complete_scans
from worker.intake.receive import Intake
from worker.results.filters import Filters
from worker.results.queries import find_all
from worker.storage import tables
from worker.storage.schema import metadata
from worker.storage.states import ACTIVE, FINAL

HISTOGATE = Path(sys.executable).with_name("histogate")
QUICK = {"retry_delay_s": 0.2, "lease_s": 6, "quiet_period_s": 3, "min_free_gb": 0.01}


def histogate(*arguments, check=True, **options):
    done = subprocess.run([HISTOGATE, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def invoke(*arguments):
    """The command line in this process, which is faster. Errors arrive as exceptions."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def as_dict(record):
    return asdict(record) | {"regions": list(map(asdict, record.regions))}


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(inner)}" for key, inner in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)


class Service:
    def __init__(self, folder, **settings):
        folder.mkdir(parents=True)
        self.folder, self.config, self.log_path = folder, folder / "histogate.toml", folder / "log.txt"
        self.processes, self.context = [], None
        self.written = {"data_dir": "data", "dicom_port": free_port(), "http_port": free_port(), **QUICK}
        self.log_path.touch()
        self.configure(**settings)

    def configure(self, **settings):
        self.written |= settings
        self.config.write_text("".join(f"{k} = {as_toml(v)}\n" for k, v in self.written.items() if v is not None))
        self.settings = load_settings(self.config)
        if self.context:
            self.context.database.engine.dispose()
        self.context = Context.create(self.settings)
        self.address = f"HISTOGATE@127.0.0.1:{self.settings.dicom_port}"
        self.url = self.settings.console_url

    @property
    def log(self):
        return self.log_path.read_text()

    def start(self, command="serve", *options, wait=True):
        ready_count = self.log.count("Ready, with data")
        with self.log_path.open("a") as log:
            arguments = [HISTOGATE, command, "--config", self.config, *map(str, options)]
            process = subprocess.Popen(arguments, stdout=log, stderr=log, start_new_session=True)
        self.processes.append(process)
        if wait:
            self.until(lambda: self.log.count("Ready, with data") > ready_count or process.poll() is not None)
            assert process.poll() is None, self.log
        return process

    def child(self, part, parent=None):
        def find():
            for process in [parent] if parent else self.processes:
                with suppress(psutil.Error):
                    for child in psutil.Process(process.pid).children() if process.poll() is None else ():
                        if " ".join(child.cmdline()[4:]).startswith(part):
                            return child
            return None

        return self.until(find)

    def kill(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def close(self):
        for process in self.processes:
            if process.returncode is None:
                self.kill(process)
        self.context.database.engine.dispose()

    def run(self, *arguments):
        return invoke(*arguments, "--config", self.config)

    def until(self, probe, timeout_s=90):
        return eventually(probe, timeout_s, lambda: self.log[-5000:])

    def send(self, *paths, ae_title="SCANNER", tls=None):
        """Returns the errors."""
        client = Client(Peer.parse(self.address), ae_title, 60, tls)
        return [error for _, error in client.store_files(paths) if error]

    def records(self):
        return [as_dict(record) for record in find_all(self.context.database, Filters(order="oldest"))]

    def rows(self, table):
        with self.context.database.read() as connection:
            return connection.execute(select(metadata.tables[table]).order_by("id")).all()

    def change(self, table, **columns):
        with self.context.database.write() as connection:
            connection.execute(update(metadata.tables[table]).values(**columns))

    def finished(self, count, timeout_s=90):
        """Waits until so many slides are in a final state, with nothing left to deliver."""

        def probe():
            records = self.records()
            done = len(records) == count and all(record["status"] in FINAL for record in records)
            return done and not any(row.status in ACTIVE for row in self.rows("deliveries")) and self.records()

        return self.until(probe, timeout_s)

    def spooled(self):
        return sorted(self.context.spool.folder.glob("??/*"))

    def take(self, *paths, sender="SCANNER"):
        """What the listener does with each file."""
        for path in paths:
            transfer = self.context.spool.incoming.open()
            transfer.write(path.read_bytes())
            try:
                Intake(self.context).store(transfer.finish(), sender)
            finally:
                transfer.discard()

    def queue_complete(self, silence_s=2):
        """What the sweep does after so much silence."""
        self.change("slides", active_at=tables.now() - timedelta(seconds=silence_s))
        queue_complete_scans(self.context)
        return self.records()

    def work(self):
        """What the workers do with everything that is queued."""
        for table, worker in (("jobs", AnalysisTask), ("deliveries", DeliveryTask)):
            self.change(table, due_at=tables.now())
            one = worker(self.context, "test")
            for row in self.rows(table):
                one.run(row.id)
        return self.records()
