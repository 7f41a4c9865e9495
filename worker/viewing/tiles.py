"""A scan as a map library wants it: square JPEG tiles, at scales that halve."""

import math
import threading

import numpy as np

from dicom_io.header import count, pixel_size
from dicom_io.reading.reader import Pyramid
from dicom_io.reading.scans import Scan
from dicom_io.reading.stored_jpeg import stored_jpeg
from pipeline.export.pictures import jpeg
from pipeline.slides.protocol import Box
from worker.storage.history import NotFoundError

# Frames of these sizes become tiles as they are.
FRAME_SIDES_PX = range(200, 1025)
DEFAULT_TILE_PX = 512
PICTURE_PX = 512
JPEG_QUALITY = 90
CACHE_BYTES = 16 * 2**20
INDEX_BYTES_PER_FRAME = 100
# One tile is made from at most this many stored pixels across. Only a scan that lacks smaller levels comes near it.
MAX_SOURCE_PX = 4096
# What cannot be read must not pass for glass.
STRIPE_PX, STRIPE_GRAYS = 12, (110, 160)


class TiledScan:
    def __init__(self, scan: Scan) -> None:
        self.slide = Pyramid(scan, pixel_size(scan.header), CACHE_BYTES)
        self.slide.is_whole_slide = scan.is_whole_slide
        columns, rows = count(scan.header, "Columns"), count(scan.header, "Rows")
        self.tile_px = columns if columns == rows and columns in FRAME_SIDES_PX else DEFAULT_TILE_PX
        self.max_halvings = self._max_halvings()
        if len(scan.levels) == 1:
            # If that one is damaged, there is nothing to show.
            self.slide.open_level(scan.levels[0])
        frame_count = sum(instance.frame_count for instance in scan.instances)
        # The cache keeps one frame however large it is, and a still image is one frame.
        self.size_bytes = max(CACHE_BYTES, 3 * columns * rows) + INDEX_BYTES_PER_FRAME * frame_count
        # A browser asks for six tiles at once, and each would decode that frame.
        self._decoding = threading.Semaphore(1 if 3 * columns * rows > CACHE_BYTES else 4)

    def tile(self, halvings: int, column: int, row: int) -> bytes:
        side_px = self.tile_px << halvings
        box = Box(column * side_px, row * side_px, side_px, side_px)
        if halvings > self.max_halvings or box.x >= self.slide.width_px or box.y >= self.slide.height_px:
            raise NotFoundError("The slide has no such tile.")
        return stored_jpeg(self.slide, box, self.tile_px) or self._render(box, self.tile_px, self.tile_px)

    @property
    def is_pictured_whole(self) -> bool:
        return max(self.slide.width_px, self.slide.height_px) <= self.tile_px << self.max_halvings

    def picture(self) -> bytes:
        """The whole scan or, if that would cost too much, as much of its middle as one tile can show."""
        side_px = self.tile_px << self.max_halvings
        width_px, height_px = min(self.slide.width_px, side_px), min(self.slide.height_px, side_px)
        box = Box((self.slide.width_px - width_px) // 2, (self.slide.height_px - height_px) // 2, width_px, height_px)
        scale = min(1, PICTURE_PX / max(width_px, height_px))
        return self._render(box, max(1, round(width_px * scale)), max(1, round(height_px * scale)))

    def _render(self, box: Box, width_px: int, height_px: int) -> bytes:
        with self._decoding:
            pixels, unread = self.slide.read(box, width_px, height_px)
        rows, columns = np.nonzero(unread)
        pixels[rows, columns] = np.take(STRIPE_GRAYS, (rows + columns) // STRIPE_PX % 2)[:, None]
        return jpeg(pixels, JPEG_QUALITY)

    def _max_halvings(self) -> int:
        """Until one tile shows the whole, or the next would cost too much."""
        scan, longest_px = self.slide.scan, max(self.slide.width_px, self.slide.height_px)
        needed = max(0, math.ceil(math.log2(longest_px / self.tile_px)))
        for halvings in range(1, needed + 1):
            source_px = min(self.tile_px << halvings, longest_px) / scan.downsample(scan.level_for(2**halvings))
            if scan.is_whole_slide and source_px > MAX_SOURCE_PX:
                return halvings - 1
        return needed
