"""The processes that make up the service. The supervisor starts each by running this module."""

import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dicom_io.header import lenient_values
from dicom_io.network.peers import AllowedSender, is_loopback
from pipeline.errors import HistogateError
from worker.config.settings import SettingError, Settings
from worker.context import Context
from worker.logs import configure_logging
from worker.periodic import Periodic
from worker.processes.exits import EXIT_CRASHED, EXIT_MISCONFIGURED
from worker.processes.heartbeat import heartbeat
from worker.storage.presence import ANALYSIS, FOLDER, LISTENER

log = logging.getLogger("worker.processes.components")

CONSOLE = "console"
PUBLISH_PAUSE_S, WATCH_TICK_S, ROOM_INTERVAL_S = 0.1, 0.1, 1


def check_exposure(settings: Settings, components: list[str]) -> None:
    if LISTENER in components and not is_loopback(settings.dicom_host) and not settings.allowed_senders:
        raise SettingError(
            'Listening beyond loopback needs allowed_senders, such as ["SCANNER@192.0.2.7"]. '
            "Without it anyone on the network could send images."
        )
    if CONSOLE in components and not (
        is_loopback(settings.http_host) or settings.http_tls or settings.behind_tls_proxy
    ):
        raise SettingError("HTTP beyond loopback needs a certificate in [http_tls], or behind_tls_proxy = true.")
    if (
        CONSOLE in components
        and not settings.public_url
        and (settings.behind_tls_proxy or settings.http_host in ("0.0.0.0", "::"))
    ):
        raise SettingError("Set public_url to the address that people open, such as https://histogate.example.org.")


def listen(context: Context, ready: Callable[[], None]) -> None:
    from dicom_io.network.dimse.listener import Listener
    from worker.intake.receive import Intake
    from worker.lifecycle.deliveries import record_commitment
    from worker.processes.broker import Publisher

    settings, intake, publisher = context.settings, Intake(context), Publisher(context)

    def publish() -> None:
        publisher.publish_jobs()
        # In a burst, jobs gather and share one transaction.
        time.sleep(PUBLISH_PAUSE_S)

    publishing = Periodic(1, publish, "Cannot reach the broker. Images are still accepted.")

    def store(synced: Path, sender: str) -> None:
        intake.store(synced, sender)
        publishing.wake()

    allowed = [AllowedSender.parse(entry) for entry in settings.allowed_senders]
    listener = Listener(
        settings.ae_title, context.spool.incoming, store, timeout_s=settings.network_timeout_s, allowed_senders=allowed
    )
    if any(destination.commitment for destination in settings.destinations):
        listener.take_commitments(partial(record_commitment, context))
    listener.start(
        settings.dicom_host,
        settings.dicom_port,
        settings.dicom_tls.context(server=True) if settings.dicom_tls else None,
    )
    log.info("Listening as %s@%s:%d.", settings.ae_title, settings.dicom_host, settings.dicom_port)
    with publishing, heartbeat(context, LISTENER):
        ready()
        threading.Event().wait()


def watch(context: Context, component: str, ready: Callable[[], None]) -> None:
    """Each folder has its own process, so a share that hangs delays no other."""
    from worker.intake.folders.watcher import Watcher

    folder = next(folder for folder in context.settings.watched_folders if FOLDER + folder.name == component)
    log.info("Watching %s.", folder.path)
    watching = Periodic(WATCH_TICK_S, Watcher(context, folder).run_when_due, "Cannot take files from the folder now.")
    with heartbeat(context, component), watching:
        ready()
        threading.Event().wait()


def consume(context: Context, component: str, ready: Callable[[], None]) -> None:
    """One task at a time, in this process. If a slide kills it, the supervisor starts another."""
    from worker.processes.broker import celery_app
    from worker.processes.consumer import node_name, queues_by_component, restrict_remote_control, worker_options
    from worker.processes.tasks import Tasks

    restrict_remote_control()
    app = celery_app(context.settings)
    # The pool's thread looks its tasks up in the default app.
    app.set_default()
    tasks = Tasks(app, context.settings)
    tasks.context = context
    device = tasks.analysis.warm_up() if component == ANALYSIS else None
    queue = queues_by_component(context.settings)[component]
    worker = app.WorkController(hostname=node_name(component), queues=[queue], **worker_options(context.settings))
    with heartbeat(context, component, device):
        ready()
        worker.start()


def making_room(context: Context) -> Periodic:
    """For the processes that take images in, since the sweep may be down while they fill the disk."""
    from worker.upkeep.retention import make_room

    return Periodic(ROOM_INTERVAL_S, partial(make_room, context), "Cannot purge the spool.", at_once=True)


@lenient_values
def _run(context: Context, component: str, ready: Callable[[], None]) -> None:
    if component == LISTENER:
        with making_room(context):
            listen(context, ready)
    elif component.startswith(FOLDER):
        with making_room(context):
            watch(context, component, ready)
    elif component == CONSOLE:
        from worker.web.server import serve_console

        with making_room(context):
            serve_console(context, ready)
    else:
        consume(context, component, ready)


def main() -> None:
    """Settings come as one line on standard input. That stays open as long as the supervisor lives."""
    component = sys.argv[1]
    configure_logging(component)
    # Ctrl-C reaches the whole process group; the supervisor alone answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    settings = Settings(**json.loads(sys.stdin.readline()))
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()
    ready = partial(print, "ready", flush=True)
    try:
        _run(Context.open(settings), component, ready)
    except Exception as error:
        log.exception("Stopped:")
        os._exit(EXIT_MISCONFIGURED if isinstance(error, HistogateError) else EXIT_CRASHED)


def _exit_with_supervisor() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    main()
