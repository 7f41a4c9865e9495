"""What `celery -A worker.celery` loads. Its settings come from HISTOGATE_CONFIG and the other HISTOGATE_* variables."""

import os
from functools import cache
from pathlib import Path

from celery import Celery

# Celery puts the current folder on the path. This import refuses a foreign `pipeline` before the next would run it.
import histogate  # noqa: F401
from pipeline.errors import HistogateError
from worker.config.settings import load_settings
from worker.processes.broker import celery_app
from worker.processes.standalone import StandaloneWorker
from worker.processes.tasks import Tasks


@cache
def _app() -> Celery:
    config = os.environ.get("HISTOGATE_CONFIG")
    try:
        settings = load_settings(Path(config) if config else None)
    except HistogateError as error:
        raise SystemExit(f"Error: {error}") from None
    app = celery_app(settings)
    app.Worker = app.subclass_with_self(StandaloneWorker, histogate_tasks=Tasks(app, settings))
    return app


def __getattr__(name: str) -> Celery:
    """`app` is made when it is first asked for, so that importing this module reads and creates nothing."""
    if name != "app":
        raise AttributeError(name)
    return _app()
