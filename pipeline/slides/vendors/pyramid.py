"""A slide file whose levels are each a full grid of tiles."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.arrays import Integers, Pixels
from pipeline.errors import UnreadableError
from pipeline.slides.glass_picture import GlassPicture, macro_image
from pipeline.slides.levels import LevelReader, TileCache, check_size
from pipeline.slides.pixels import StillImage, to_srgb
from pipeline.slides.protocol import SCALE_TOLERANCE, Box, Condition, PixelSize, Reading

MAX_TILES = 4_000_000
IN_MEMORY_TILE_PX = 512


@dataclass(frozen=True)
class StoredJpeg:
    """A level's tiles as baseline JPEG streams that can be copied without decoding them."""

    tile_size_px: tuple[int, int]
    is_ycbcr: bool
    subsampling: str
    # Aperio's tiles are RGB, and do not say so.
    lacks_rgb_marker: bool
    # By row and column. None where nothing was scanned.
    read: Callable[[int, int], bytes | None]


class GridLevel(ABC):
    """Tiles are numbered along the rows."""

    def __init__(self, size_px: tuple[int, int], tile_size_px: tuple[int, int], downsample: float) -> None:
        self.width_px, self.height_px = size_px
        self.tile_width_px, self.tile_height_px = tile_size_px
        self.downsample = downsample
        check_size(*size_px)
        self.columns, self.rows = -(-self.width_px // self.tile_width_px), -(-self.height_px // self.tile_height_px)
        self.tile_count = self.columns * self.rows
        if self.tile_count > MAX_TILES:
            raise UnreadableError(f"The level has {self.tile_count:,} tiles; the limit is {MAX_TILES:,}.")
        # Room for noise in four samples of 16 bits. A wrong byte count must not exhaust memory.
        self.max_tile_bytes = 16 * self.tile_width_px * self.tile_height_px + 2**20
        rows, columns = np.divmod(np.arange(self.tile_count, dtype=np.int32), self.columns)
        self.x: Integers = columns * self.tile_width_px
        self.y: Integers = rows * self.tile_height_px

    def overlapping(self, left: float, top: float, right: float, bottom: float) -> Integers:
        columns = np.arange(max(left // self.tile_width_px, 0), min(-(-right // self.tile_width_px), self.columns))
        rows = np.arange(max(top // self.tile_height_px, 0), min(-(-bottom // self.tile_height_px), self.rows))
        return np.asarray((rows[:, None] * self.columns + columns).ravel(), int)

    def was_received(self, tile: int) -> bool:
        return True

    def extent_px(self, tile: int) -> tuple[int, int]:
        """The width and height of the part of the tile that lies within the image."""
        return (
            min(self.tile_width_px, self.width_px - int(self.x[tile])),
            min(self.tile_height_px, self.height_px - int(self.y[tile])),
        )

    def stored_jpeg(self) -> StoredJpeg | None:
        return None

    @abstractmethod
    def decode(self, tile: int) -> Pixels | None:
        """In the file's own color space. None where nothing was scanned; UnreadableError if the tile is corrupt."""


class TiledSlide:
    is_whole_slide = True
    # The file, if it may hold a macro image.
    path: Path | None = None

    def __init__(
        self,
        levels: Sequence[GridLevel],
        pixel_size: PixelSize | None,
        icc_profile: bytes | None,
        notes: Sequence[str] = (),
    ) -> None:
        """`levels` start with the full-size one."""
        self.levels, self.pixel_size, self.icc_profile = levels, pixel_size, icc_profile
        self.width_px, self.height_px = levels[0].width_px, levels[0].height_px
        self.condition = Condition(notes=list(notes))
        cache = TileCache()
        self._readers = [
            LevelReader(key, level, level.downsample, cache, self.condition) for key, level in enumerate(levels)
        ]

    def read(self, box: Box, width_px: int, height_px: int) -> Reading:
        coarsest = max(1, min(box.width / width_px, box.height / height_px) * SCALE_TOLERANCE)
        reader = next(reader for reader in reversed(self._readers) if reader.downsample <= coarsest)
        try:
            reading = reader.read(box, width_px, height_px)
        except OSError as error:
            raise UnreadableError(f"Cannot read the file: {error.strerror}.") from error
        return Reading(to_srgb(reading.pixels, self.icc_profile), reading.unread)

    def glass_picture(self) -> GlassPicture | None:
        return macro_image(self.path) if self.path else None


def as_tiled(slide: StillImage | TiledSlide) -> TiledSlide:
    if isinstance(slide, TiledSlide):
        return slide
    return TiledSlide([_LevelInMemory(slide.pixels)], slide.pixel_size, None, slide.condition.notes)


class _LevelInMemory(GridLevel):
    def __init__(self, pixels: Pixels) -> None:
        super().__init__((pixels.shape[1], pixels.shape[0]), (IN_MEMORY_TILE_PX, IN_MEMORY_TILE_PX), 1)
        self._pixels = pixels

    def decode(self, tile: int) -> Pixels:
        return self._pixels[self.y[tile] :, self.x[tile] :][:IN_MEMORY_TILE_PX, :IN_MEMORY_TILE_PX]
