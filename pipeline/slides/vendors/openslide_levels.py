"""Opens the formats whose tiles overlap or lie scattered, which OpenSlide puts in their places."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from openslide import OpenSlide, OpenSlideError

from pipeline.arrays import Pixels
from pipeline.errors import UnreadableError
from pipeline.slides import reasons
from pipeline.slides.pixel_sizes import from_lengths, number, stated_or_given
from pipeline.slides.pixels import on_glass
from pipeline.slides.protocol import PixelSize
from pipeline.slides.vendors.pyramid import GridLevel, TiledSlide

TILE_PX = 512


def open_with_openslide(
    path: Path, mpp: float | None, size: PixelSize | None = None, notes: Sequence[str] = ()
) -> TiledSlide:
    """The slide is the rectangle around what was scanned, and not the whole glass. `size` overrides OpenSlide's."""
    handle = _Handle(path)
    opened, stated = handle.opened, handle.opened.properties
    left, top = (int(stated.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    width_px = int(stated.get("openslide.bounds-width", opened.dimensions[0]))
    height_px = int(stated.get("openslide.bounds-height", opened.dimensions[1]))
    levels = [
        _OpenSlideLevel(handle, index, (left, top), (width_px, height_px), downsample)
        for index, downsample in enumerate(opened.level_downsamples)
    ]
    size = size or from_lengths(*(number(stated.get(f"openslide.mpp-{axis}")) for axis in "xy"))
    profile = opened.color_profile.tobytes() if opened.color_profile else None
    return TiledSlide(levels, stated_or_given(size, mpp), profile, notes)


class _Handle:
    """After one corrupt tile, OpenSlide fails every read of that handle, in all threads."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self.opened = self._open()
        self._lock = threading.Lock()

    def read(self, corner_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        try:
            return np.asarray(self.opened.read_region(corner_px, level, size_px))
        except OpenSlideError:
            pass
        # Only on a handle that no other thread has used is the error surely this tile's.
        with self._lock:
            fresh = self._open()
            try:
                pixels = np.asarray(fresh.read_region(corner_px, level, size_px))
            except OpenSlideError as error:
                raise UnreadableError(reasons.CORRUPT_TILE) from error
            self.opened = fresh
            return pixels

    def _open(self) -> OpenSlide:
        try:
            return OpenSlide(self._path)
        except OpenSlideError as error:
            # Its messages may quote the path, which may name the patient.
            cause = str(error).replace(str(self._path.with_suffix("")), "…").rstrip(".")
            raise UnreadableError(f"The file is damaged, or of a kind that OpenSlide cannot read: {cause}.") from error


class _OpenSlideLevel(GridLevel):
    def __init__(
        self, handle: _Handle, index: int, origin_px: tuple[int, int], base_size_px: tuple[int, int], downsample: float
    ) -> None:
        width_px, height_px = (max(1, round(side / downsample)) for side in base_size_px)
        super().__init__((width_px, height_px), (TILE_PX, TILE_PX), downsample)
        self._handle, self._index, self._origin_px = handle, index, origin_px

    def decode(self, tile: int) -> Pixels | None:
        left, top = self._origin_px
        corner_px = (left + round(self.x[tile] * self.downsample), top + round(self.y[tile] * self.downsample))
        rgba = self._handle.read(corner_px, self._index, self.extent_px(tile))
        return on_glass(rgba) if rgba[..., 3].any() else None
