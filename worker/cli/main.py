"""The `histogate` command."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from pipeline.errors import HistogateError
from worker.cli import admin, diagnoses, encoder, images, measuring, models, monitor, operate, send, service
from worker.cli.options import err

app = typer.Typer(
    help="Analyzes pathology images received over DICOM, and returns structured reports. For research use only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (service, send, images, encoder, models, measuring, monitor, operate, diagnoses, admin):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("histogate"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    from worker.logs import configure_logging

    configure_logging("histogate")


def _interrupt(*_: object) -> None:
    # A library that is interrupted while it loads may raise an error of its own instead.
    sys.excepthook = lambda *_: None
    raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGINT, _interrupt)
    # Every file that we write may hold patient data.
    os.umask(0o077)
    # Collecting garbage among the imports, and again at exit, takes a fifth of a short command's time.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app()
    except HistogateError as error:
        err.print(f"Error: {error}")
    except OSError as error:
        err.print(f"Error: {': '.join(map(str, filter(None, [error.filename, error.strerror or error])))}.")
    except Exception as error:
        if type(error).__name__ != "OperationalError":
            raise
        err.print("Error: the database cannot be reached, or is locked or full. `histogate doctor` says more.")
    sys.exit(1)
