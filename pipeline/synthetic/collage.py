"""A slide of any size, laid out from a few pictures. The demo, tests and benchmarks build theirs with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pipeline.arrays import Integers, Pixels
from pipeline.slides.pixels import paste, resample
from pipeline.slides.protocol import Box, Condition, PixelSize, Reading

EMPTY = -1


class Ellipse(NamedTuple):
    x_px: float
    y_px: float
    x_radius_px: float
    y_radius_px: float


@dataclass
class Collage:
    # All of one size.
    pictures: Sequence[Pixels]
    # For each cell, the index of its picture, or EMPTY.
    layout: Integers
    width_px: int
    height_px: int
    pixel_size: PixelSize | None
    offset_px: tuple[int, int] = (0, 0)
    # If there are any, all outside them is glass.
    outlines: Sequence[Ellipse] = ()
    glass: tuple[int, int, int] = (244, 243, 246)
    is_whole_slide: bool = True
    condition: Condition = field(default_factory=Condition)
    _shrunk: dict[tuple[int, int], Pixels] = field(default_factory=dict)

    def read(self, box: Box, width_px: int, height_px: int) -> Reading:
        cell_height, cell_width = self.pictures[0].shape[:2]
        shrink = math.gcd(2 ** int(math.log2(max(box.width / width_px, 1))), cell_width, cell_height)
        canvas = np.empty((max(box.height // shrink, 1), max(box.width // shrink, 1), 3), np.uint8)
        canvas[:] = np.tile(np.array(self.glass, np.uint8), (canvas.shape[1], 1))
        left, top = box.x - self.offset_px[0], box.y - self.offset_px[1]
        for row in range(max(top // cell_height, 0), min(-(-(top + box.height) // cell_height), len(self.layout))):
            for column in range(
                max(left // cell_width, 0), min(-(-(left + box.width) // cell_width), self.layout.shape[1])
            ):
                if (index := int(self.layout[row, column])) != EMPTY:
                    x, y = (column * cell_width - left) // shrink, (row * cell_height - top) // shrink
                    paste(canvas, self._picture(index, shrink), x, y)
        pixels = resample(canvas, width_px, height_px)
        if self.outlines:
            xs = np.linspace(box.x, box.x + box.width, width_px, endpoint=False, dtype=np.float32)
            ys = np.linspace(box.y, box.y + box.height, height_px, endpoint=False, dtype=np.float32)[:, None]
            outside = [((xs - x) / rx) ** 2 + ((ys - y) / ry) ** 2 > 1 for x, y, rx, ry in self.outlines]
            pixels[np.all(outside, axis=0)] = self.glass
        return Reading(pixels, np.zeros((height_px, width_px), bool))

    def _picture(self, index: int, shrink: int) -> Pixels:
        if (index, shrink) not in self._shrunk:
            picture = self.pictures[index]
            self._shrunk[index, shrink] = resample(picture, picture.shape[1] // shrink, picture.shape[0] // shrink)
        return self._shrunk[index, shrink]
