"""Reads any box of one pyramid level from its tiles, whatever kind of file holds them."""

import math
import threading
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
from cachetools import LRUCache

from pipeline.arrays import Integers, Pixels
from pipeline.errors import UnreadableError
from pipeline.slides.pixels import paste, resample
from pipeline.slides.protocol import GLASS, Box, Condition, Reading

MAX_SIDE_PX = 2_000_000
CACHE_BYTES = 192 * 2**20
BLOCK_PX = 2048
# Tiles are halved before caching only while this much is left to the final resampling.
# Two steps then blur no more than one.
MIN_FINAL_DOWNSAMPLE = 1.35


class TileSource(Protocol):
    tile_width_px: int
    tile_height_px: int
    # The top left corner of each tile, in pixels of its level.
    x: Integers
    y: Integers

    def overlapping(self, left: float, top: float, right: float, bottom: float) -> Integers:
        """The numbers of the tiles that touch this rectangle."""

    def decode(self, tile: int) -> Pixels | None:
        """None where nothing was scanned. Raises UnreadableError if the tile is corrupt or did not arrive."""

    def was_received(self, tile: int) -> bool: ...


def check_size(width_px: int, height_px: int) -> None:
    if (side_px := max(width_px, height_px)) > MAX_SIDE_PX:
        raise UnreadableError(f"The image is {side_px:,} pixels across; the limit is {MAX_SIDE_PX:,}.")


@dataclass(frozen=True)
class LevelReader:
    # The level's number in its pyramid.
    key: int
    tiles: TileSource
    downsample: float
    cache: "TileCache"
    condition: Condition
    # Where the level starts, in pixels of the full-size image.
    offset_px: tuple[float, float] = (0, 0)

    def read(self, box: Box, width_px: int, height_px: int) -> Reading:
        left, top = (np.array([box.x, box.y]) - self.offset_px) / self.downsample
        step_x, step_y = box.width / width_px / self.downsample, box.height / height_px / self.downsample
        shrink = self._shrink_factor(min(step_x, step_y))
        reading = Reading(np.empty((height_px, width_px, 3), np.uint8), np.zeros((height_px, width_px), bool))
        block_px = max(1, int(BLOCK_PX * shrink / max(step_x, step_y)))
        for y0, y1 in pairwise([*range(0, height_px, block_px), height_px]):
            for x0, x1 in pairwise([*range(0, width_px, block_px), width_px]):
                pixels, unread = self._assemble(
                    left + x0 * step_x, top + y0 * step_y, left + x1 * step_x, top + y1 * step_y, shrink
                )
                reading.pixels[y0:y1, x0:x1] = resample(pixels, x1 - x0, y1 - y0)
                if unread.any():
                    reading.unread[y0:y1, x0:x1] = resample(unread, x1 - x0, y1 - y0) > 0
        return reading

    def _shrink_factor(self, downsample: float) -> int:
        factor = 2 ** max(0, math.floor(math.log2(downsample / MIN_FINAL_DOWNSAMPLE)))
        return math.gcd(factor, self.tiles.tile_width_px, self.tiles.tile_height_px)

    def _assemble(self, left: float, top: float, right: float, bottom: float, shrink: int) -> tuple[Pixels, Pixels]:
        tiles = self.tiles
        x0, y0, x1, y1 = (round(edge / shrink) for edge in (left, top, right, bottom))
        pixels = np.full((max(y1 - y0, 1), max(x1 - x0, 1), 3), GLASS, np.uint8)
        unread = np.zeros(pixels.shape[:2], np.uint8)
        for tile in tiles.overlapping(x0 * shrink, y0 * shrink, x1 * shrink, y1 * shrink).tolist():
            x, y = int(tiles.x[tile]) // shrink - x0, int(tiles.y[tile]) // shrink - y0
            try:
                if (decoded := self._tile(tile, shrink)) is not None:
                    paste(pixels, decoded, x, y)
            except UnreadableError:
                if tiles.was_received(tile):
                    self.condition.corrupt_tiles.add((self.key, tile))
                shape = (tiles.tile_height_px // shrink, tiles.tile_width_px // shrink)
                paste(unread, np.broadcast_to(np.uint8(255), shape), x, y)
        return pixels, unread

    def _tile(self, tile: int, shrink: int) -> Pixels | None:
        pixels = self.cache.get((self.key, tile, shrink))
        if pixels is None and (pixels := self.tiles.decode(tile)) is not None:
            for _ in range(shrink.bit_length() - 1):
                # OpenCV halves several times faster than it divides by any other factor.
                pixels = resample(pixels, -(-pixels.shape[1] // 2), -(-pixels.shape[0] // 2))
            self.cache.put((self.key, tile, shrink), pixels)
        return pixels


class TileCache:
    """Keeps the latest tiles, so that those on the border of two fields are decoded once."""

    def __init__(self, max_bytes: int = CACHE_BYTES) -> None:
        budget_bytes = min(max(max_bytes, 1), CACHE_BYTES)
        # A tile that is larger than the budget is kept all the same, alone.
        self._tiles: LRUCache[tuple[int, int, int], Pixels] = LRUCache(
            budget_bytes, getsizeof=lambda pixels: min(pixels.nbytes, budget_bytes)
        )
        self._lock = threading.Lock()

    def get(self, key: tuple[int, int, int]) -> Pixels | None:
        with self._lock:
            return self._tiles.get(key)

    def put(self, key: tuple[int, int, int], pixels: Pixels) -> None:
        with self._lock:
            self._tiles[key] = pixels
