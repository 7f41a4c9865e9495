"""Arguments as the command line would take them."""

import os
from pathlib import Path

from pipeline.errors import HistogateError
from worker.config.settings import Settings, load_settings

PathLike = str | os.PathLike[str]


def as_path(given: PathLike) -> Path:
    if not os.fspath(given):
        raise HistogateError("The path is empty.")
    return Path(given).expanduser()


def checked_mpp(mpp: float | None) -> float | None:
    if mpp is not None and not 0.01 <= mpp <= 100:
        raise HistogateError(f"mpp is {mpp}. Give µm per pixel, between 0.01 and 100, such as 0.5.")
    return mpp


def settings_with(**options: object) -> Settings:
    config = os.environ.get("HISTOGATE_CONFIG")
    return load_settings(Path(config) if config else None, **options)
