"""Checks an installation, and says how to mend what fails."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipeline.analysis import Model
from pipeline.decision.mandate import slide_refusal
from pipeline.encoders.runtime import has_gpu
from pipeline.errors import HistogateError, ModelError
from worker.analysis.model_cache import runtime_of
from worker.config.sections import Folder
from worker.config.settings import Settings
from worker.context import Context
from worker.delivery.configured import open_destination
from worker.delivery.verdict_filters import filter_warnings
from worker.intake.folders.listing import list_folder
from worker.intake.folders.naming import Named
from worker.logs import describe_error
from worker.operating.overview import queue_state
from worker.processes.broker import celery_app
from worker.processes.components import CONSOLE, check_exposure
from worker.storage.database import Database, database_url
from worker.storage.presence import LISTENER
from worker.storage.spool import Spool


class Check(NamedTuple):
    name: str
    passed: bool
    finding: str
    is_warning: bool = False


def examine(settings: Settings) -> Iterator[Check]:
    checks: dict[str, Callable[[], str]] = {
        name: partial(check, settings)
        for name, check in (
            ("settings", _settings),
            ("disk", _disk),
            ("database", _database),
            ("broker", _broker),
            ("GPU", _gpu),
        )
    }
    checks |= {f"model {folder or 'starter'}": partial(_model, settings, folder) for folder in settings.model_folders}
    checks |= {f"folder {folder.name}": partial(_folder, folder) for folder in settings.watched_folders}
    checks |= {f"destination {name}": partial(_destination, settings, name) for name in settings.destination_names}
    for name, check in checks.items():
        try:
            yield Check(name, True, check())
        except Exception as error:
            yield Check(name, False, describe_error(error))
    # A model that cannot be read has failed its own check.
    with suppress(ModelError):
        yield from (Check("verdicts", True, warning, is_warning=True) for warning in filter_warnings(settings))


def _settings(settings: Settings) -> str:
    check_exposure(settings, [LISTENER, CONSOLE])
    for tls in filter(None, [settings.dicom_tls, settings.http_tls]):
        tls.context(server=True)
    return "Valid." if settings.archives else "Valid. No archive is set, so reports are only stored."


def _disk(settings: Settings) -> str:
    try:
        tempfile.TemporaryFile(dir=Spool(settings).incoming.folder).close()
    except OSError as error:
        raise HistogateError(
            f"Cannot write to {settings.data_dir}: {error.strerror}. Give it to the service's user."
        ) from error
    if (free_gb := shutil.disk_usage(settings.data_dir).free / 1e9) <= settings.min_free_gb:
        raise HistogateError(
            f"Only {free_gb:.1f} GB are free, so images are refused. Free some space, or lower retention_days."
        )
    return f"{free_gb:.0f} GB free in {settings.data_dir}."


def _database(settings: Settings) -> str:
    if Database(database_url(settings)).revision() is None:
        return "Empty. The service sets it up when it first starts."
    context = Context.open(settings)
    with context.database.read() as connection:
        destinations = queue_state(connection, settings).destinations
    for destination in destinations:
        if destination.pending and destination.name not in settings.destination_names:
            raise HistogateError(
                f"{destination.pending} deliveries wait for {destination.name}, which these settings lack. "
                "Add it again under that name."
            )
    return f"{context.database.name} has revision {context.database.revision()}."


def _broker(settings: Settings) -> str:
    try:
        with celery_app(settings).connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # kombu passes on the errors of whichever transport it uses.
        raise HistogateError("Cannot reach the broker. Start Redis, or mend broker_url and its password.") from error
    return "Redis answers." if settings.broker_url else "Embedded."


def _gpu(settings: Settings) -> str:
    if settings.device == "cuda" and not has_gpu():
        raise HistogateError(
            "The device is set to cuda, but there is no NVIDIA GPU. Install its driver, or set device to auto."
        )
    return "Found." if has_gpu() else "None; analysis runs on the CPU."


def _model(settings: Settings, folder: Path | None) -> str:
    model = Model(folder, runtime_of(settings))
    refusal = slide_refusal(model.card, model.bundle.heads.classifier, model.features)
    standing = (
        f"It gives no verdicts on slides. {refusal}" if refusal else f"It is validated for {model.card.slide_tissue}."
    )
    return f"{model.bundle.identity} loads on {model.device}. {standing}"


def _folder(folder: Folder) -> str:
    try:
        listing = list_folder(folder)
    except HistogateError as error:
        raise HistogateError(f"{error} Mount {folder.path}, and let the service's user read it.") from error
    if listing.problem:
        raise HistogateError(listing.problem)
    named = sum(Named.read(folder, found).doubt is None for found in listing.files)
    return f"{len(listing.files)} files, and {listing.ignored} ignored. The names of {named} give a patient ID."


def _destination(settings: Settings, name: str) -> str:
    return open_destination(settings, name).check()
