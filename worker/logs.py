"""Logging that cannot carry patient data."""

import logging
import sys
import threading
import traceback

from pipeline.errors import HistogateError

# These quote header values, request paths or query strings in their messages.
SILENCED = (
    "py.warnings",
    "pydicom",
    "pynetdicom",
    "highdicom",
    "tifffile",
    "urllib3",
    "httpx",
    "uvicorn.access",
)


def describe_error(error: BaseException) -> str:
    """Other libraries' messages may quote a header, so of their errors only the type is told."""
    if isinstance(error, HistogateError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{type(error).__name__}: {error.strerror}."
    return f"Unexpected {type(error).__name__}."


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {self._fmt}: "
        error = record.exc_info[1] if record.exc_info else None
        if error is None:
            return line + record.getMessage()
        # Celery and uvicorn put the error's text into their own message.
        line += f"{record.getMessage() if record.name.startswith(('worker', 'dicom_io')) else record.name} "
        line += describe_error(error)
        is_expected = isinstance(error, HistogateError | OSError) or type(error).__name__ == "OperationalError"
        return line if is_expected else "\n".join([line, "".join(traceback.format_tb(error.__traceback__)).rstrip()])


def configure_logging(part: str, file: str | None = None) -> None:
    handler = logging.FileHandler(file) if file else logging.StreamHandler()
    handler.setFormatter(_Formatter(part, validate=False))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("worker", "dicom_io", "pipeline"):
        logging.getLogger(name).setLevel(logging.INFO)
    # A filter and not a level, because pydicom sets its own level when it is imported.
    handler.addFilter(lambda record: not record.name.startswith(SILENCED))
    logging.captureWarnings(True)
    log = logging.getLogger(__name__)
    sys.excepthook = lambda *info: log.critical("Stopped.", exc_info=info)
    threading.excepthook = lambda failure: log.error("A thread stopped.", exc_info=failure.exc_value)
