"""What the pipeline needs from an image, whatever file it comes from."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pipeline.arrays import Mask, Pixels

GLASS = 255
# A level this much coarser than asked still serves: scanners state 0.499 or 0.504 for 0.5.
SCALE_TOLERANCE = 1.1
# One still image or one frame is decoded whole. Cameras stay well under this.
MAX_FRAME_PIXELS = 150_000_000
# An image that shows more than this is a slide, whatever its format.
MAX_FIELD_MM2 = 2


class Box(NamedTuple):
    """A rectangle in pixels of the full-size image. It may reach past the edge, where it is glass."""

    x: int
    y: int
    width: int
    height: int


class PixelSize(NamedTuple):
    x_um: float
    y_um: float


def exceeds_a_field(width_px: int, height_px: int, size: PixelSize | None) -> bool:
    return size is not None and width_px * size.x_um * height_px * size.y_um > MAX_FIELD_MM2 * 1e6


class Reading(NamedTuple):
    pixels: Pixels
    unread: Mask


@dataclass
class Condition:
    """What is wrong with a slide, or left out of it. Reading adds to it."""

    missing: str | None = None
    corrupt_tiles: set[tuple[int, int]] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


class Slide(Protocol):
    width_px: int
    height_px: int
    pixel_size: PixelSize | None
    is_whole_slide: bool
    condition: Condition

    def read(self, box: Box, width_px: int, height_px: int) -> Reading:
        """The box in sRGB, resampled to the given size. Safe to call from several threads."""
