"""The scans that people are looking at. Each holds an index and a few decoded tiles, and never an open file."""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from cachetools import TTLCache, cached
from sqlalchemy import bindparam, select

from dicom_io.reading.scans import Scan
from pipeline.errors import HistogateError
from worker.config.routing import rule_for
from worker.context import Context
from worker.storage.instances import load_instances
from worker.storage.tables import instances, scans
from worker.viewing.tiles import TiledScan

MAX_BYTES = 512 * 2**20
KEPT_S = 600
CHANGED = "The slide's images were replaced, purged or erased after this page was opened. Reload the page."

# Labels and overviews have a skip reason, so nothing here ever opens one.
_IMAGES = select(*instances.c["file_name", "width_px"]).where(
    instances.c.slide_id == bindparam("scan"), instances.c.skip_reason.is_(None)
)


class PixelsGoneError(HistogateError):
    """The spool no longer holds the files that a page was made from."""


class OpenScans:
    def __init__(self, context: Context) -> None:
        self._context = context
        cache: TTLCache[Any, TiledScan] = TTLCache(MAX_BYTES, KEPT_S, getsizeof=lambda scan: scan.size_bytes)
        self._load_once = cached(cache, condition=threading.Condition())(self._load)

    def pixels_key(self, slide_id: int) -> str | None:
        """Names the files that the scan has now, which never change. None unless its full-size level is there."""
        with self._context.database.read() as connection:
            images = connection.execute(_IMAGES, {"scan": slide_id}).all()
        full_width_px = max((image.width_px for image in images), default=None)
        if not images or any(image.file_name is None for image in images if image.width_px == full_width_px):
            return None
        return _key(image.file_name for image in images if image.file_name)

    @contextmanager
    def open(self, slide_id: int, pixels_key: str) -> Iterator[TiledScan]:
        """Asks the database each time, so that a page gets the pixels that it was made for, or none."""
        if self.pixels_key(slide_id) != pixels_key:
            raise PixelsGoneError(CHANGED)
        try:
            yield self._load_once(slide_id, pixels_key)
        except FileNotFoundError:
            raise PixelsGoneError("The slide's files are missing from the spool.") from None

    def _load(self, slide_id: int, pixels_key: str) -> TiledScan:
        with self._context.database.read() as connection:
            names = {image.file_name for image in connection.execute(_IMAGES, {"scan": slide_id})} - {None}
            stored = load_instances(connection, self._context.spool, slide_id)
            sender = connection.scalar(select(scans.c.sender).where(scans.c.id == slide_id))
        scan = Scan([instance for instance in stored if instance.path.name in names])
        if sender is None or _key(instance.path.name for instance in scan.instances) != pixels_key:
            raise PixelsGoneError(CHANGED)
        rule = rule_for(self._context.settings, scan, sender)
        return TiledScan(scan.sized(true_mpp=rule.true_mpp, fallback_mpp=rule.mpp))


def _key(file_names: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(file_names)).encode()).hexdigest()[:24]
