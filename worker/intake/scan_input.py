"""What an analysis reads of a scan, so that a late instance gives a new result only if it changes that.

A key has two words. The first names the level that the model reads. The second names what the check of quality reads:
the finest level and the overview. Keys from before that check lack the second, and their results stand.
"""

import hashlib
from collections.abc import Iterable

from dicom_io.header import Instance, read_header, text
from dicom_io.reading.levels import Level
from dicom_io.reading.scans import Scan
from pipeline.errors import UnreadableError

NO_LEVEL = "no level"


def why_focus_waits(scan: Scan) -> str | None:
    """Focus is judged on the finest level, which may still be on its way when the model's level is complete."""
    if not (scan.is_whole_slide and scan.levels):
        return None
    finest = scan.levels[0]
    if "RESAMPLED" in text(finest.header, "ImageType").upper():
        return finest.awaited or f"{finest.name} is a reduced one, and focus is judged on the full-size level."
    return finest.awaited


def input_key(scan: Scan, mpp: float) -> str:
    return f"{_level_key(scan, scan.level_at(mpp))} {_quality_key(scan)}" if scan.levels else NO_LEVEL


def has_level_of(scan: Scan, key: str | None) -> bool:
    return (key or "").partition(" ")[0] in {_level_key(scan, level) for level in scan.levels}


def is_same_input(scan: Scan, mpp: float, key: str | None) -> bool:
    if not (key and scan.levels):
        return key == NO_LEVEL
    level_key, _, quality_key = key.partition(" ")
    level = scan.level_at(mpp)
    # A cheaper level that comes late changes nothing, if the one that was read sufficed.
    sufficient = [level, *(finer for finer in scan.levels[: scan.levels.index(level)] if finer.missing is None)]
    return level_key in {_level_key(scan, own) for own in sufficient} and quality_key in ("", _quality_key(scan))


def _level_key(scan: Scan, level: Level) -> str:
    # A rule's pixel size is that of the largest level, so a larger one gives this level another scale.
    is_scaled = scan.given_mpp and level is not scan.levels[0]
    return _digest(level.instances, *([str(scan.levels[0].first.width_px)] if is_scaled else []))


def _quality_key(scan: Scan) -> str:
    return _digest([*scan.levels[0].instances, *filter(_is_overview, scan.instances)])


def _is_overview(instance: Instance) -> bool:
    try:
        return bool(instance.skip_reason) and "OVERVIEW" in text(read_header(instance.path), "ImageType").upper()
    except (FileNotFoundError, UnreadableError):
        return False


def _digest(instances: Iterable[Instance], *more: str) -> str:
    names = [*sorted(instance.sop_instance_uid for instance in instances), *more]
    return hashlib.sha256(" ".join(names).encode()).hexdigest()
