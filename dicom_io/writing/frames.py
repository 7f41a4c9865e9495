"""The JPEG frames of one level: the file's own tiles where DICOM can hold them, and otherwise encoded ones."""

import struct
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import imagecodecs
import numpy as np

from dicom_io.writing.images import JPEG_QUALITY, encode_jpeg
from pipeline.errors import UnreadableError
from pipeline.slides.levels import LevelReader, TileCache
from pipeline.slides.protocol import GLASS, Box, Condition
from pipeline.slides.reasons import CORRUPT_TILE
from pipeline.slides.vendors.pyramid import GridLevel, StoredJpeg

ENCODED_TILE_PX = 512
MAX_KEPT_TILE_PX = 1024
REDUCTION = 4
# Says that the components are red, green and blue. Without it, most decoders assume YCbCr.
ADOBE_RGB_MARKER = b"\xff\xee" + struct.pack(">H5sHHHB", 14, b"Adobe", 100, 0, 0, 0)
# Stands in for a tile that could not be decoded. Any picture in its place would pass for glass.
CORRUPT_FRAME = b"\xff\xd8\xff\xd9"


@dataclass(frozen=True)
class LevelFrames:
    size_px: tuple[int, int]
    tile_size_px: tuple[int, int]
    downsample: float
    is_rgb: bool
    # Along the rows. They are made as they are asked for.
    frames: Iterator[bytes]


def frame_size_px(base: GridLevel) -> tuple[int, int]:
    """One for all levels, because some readers leave out a level whose frames have another."""
    if stored := base.stored_jpeg():
        return stored.tile_size_px
    is_kept = base.tile_width_px == base.tile_height_px <= MAX_KEPT_TILE_PX
    return (base.tile_width_px, base.tile_height_px) if is_kept else (ENCODED_TILE_PX, ENCODED_TILE_PX)


def frames_of(level: GridLevel, size_px: tuple[int, int], tile_size_px: tuple[int, int], pool: Executor) -> LevelFrames:
    """`size_px` may leave out padding at the right and the bottom."""
    stored = level.stored_jpeg()
    if stored and stored.tile_size_px == tile_size_px:
        return LevelFrames(size_px, tile_size_px, level.downsample, not stored.is_ycbcr, _copied(stored, size_px))
    return LevelFrames(size_px, tile_size_px, level.downsample, False, _encoded(level, size_px, tile_size_px, 1, pool))


def reduced_frames(
    level: GridLevel, size_px: tuple[int, int], tile_size_px: tuple[int, int], pool: Executor
) -> LevelFrames:
    """A smaller level that the file lacks. Its frames raise UnreadableError where they meet a corrupt tile."""
    frames = _encoded(level, size_px, tile_size_px, REDUCTION, pool)
    return LevelFrames(size_px, tile_size_px, level.downsample * REDUCTION, False, frames)


def _copied(stored: StoredJpeg, size_px: tuple[int, int]) -> Iterator[bytes]:
    tile_width_px, tile_height_px = stored.tile_size_px
    glass = np.full((tile_height_px, tile_width_px, 3), GLASS, np.uint8)
    blank = bytes(
        imagecodecs.jpeg8_encode(
            glass,
            level=JPEG_QUALITY,
            colorspace="RGB",
            outcolorspace="YCbCr" if stored.is_ycbcr else "RGB",
            subsampling=stored.subsampling,
        )
    )
    marker = ADOBE_RGB_MARKER if stored.lacks_rgb_marker else b""
    for row, column in np.ndindex(-(-size_px[1] // tile_height_px), -(-size_px[0] // tile_width_px)):
        data = stored.read(row, column)
        yield blank if data is None else data[:2] + marker + data[2:] or CORRUPT_FRAME


def _encoded(
    level: GridLevel, size_px: tuple[int, int], tile_size_px: tuple[int, int], factor: int, pool: Executor
) -> Iterator[bytes]:
    step_x, step_y = (side_px * factor for side_px in tile_size_px)
    # A tile is needed again only if it lies in several frames, and then by the next row of them at the latest.
    is_shared = step_x % level.tile_width_px or step_y % level.tile_height_px
    cache = TileCache(3 * level.width_px * (step_y + 2 * level.tile_height_px) if is_shared else 0)
    reader = LevelReader(0, level, 1, cache, Condition())

    def encode(box: Box) -> bytes:
        pixels, unread = reader.read(box, *tile_size_px)
        if not unread.any():
            return encode_jpeg(pixels)
        if factor > 1:
            raise UnreadableError(CORRUPT_TILE)
        return CORRUPT_FRAME

    for y in range(0, size_px[1] * factor, step_y):
        yield from pool.map(encode, [Box(x, y, step_x, step_y) for x in range(0, size_px[0] * factor, step_x)])
