"""Arguments as the command line would take them."""

import os
from pathlib import Path

from pipeline.errors import HistogateError
from worker.config.settings import Settings, load_settings

PathLike = str | os.PathLike[str]


def as_path(given: PathLike) -> Path:
    if not os.fspath(given):
        raise HistogateError("The path is empty.")
    return Path(os.path.expanduser(given))  # noqa: PTH111  Path's own raises for a name such as `~scan.svs`


def checked_mpp(mpp: float | None) -> float | None:
    """A NumPy number would spread into the record, which JSON then refuses."""
    if mpp is None:
        return None
    if not 0.01 <= float(mpp) <= 100:
        raise HistogateError(f"mpp is {mpp}. Give µm per pixel, between 0.01 and 100, such as 0.5.")
    return float(mpp)


def settings_with(**options: object) -> Settings:
    config = os.environ.get("HISTOGATE_CONFIG")
    return load_settings(Path(config) if config else None, **options)
