"""The scanner's photograph of the whole glass slide. It may show the label, so it is measured and never kept."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from pipeline.arrays import Floats, Pixels
from pipeline.slides.pixels import on_glass

MAX_PIXELS = 30_000_000


@dataclass(frozen=True)
class GlassPicture:
    pixels: Pixels = field(repr=False)
    # Where the file says that the scan lies: its top left, top right and bottom left corner, as x and y.
    scan_corners_px: Floats | None = None


class Unscanned(NamedTuple):
    """Tissue that the photograph shows, and the scan does not."""

    area_mm2: float
    # Where on the photograph, in words.
    place: str


@runtime_checkable
class HasGlassPicture(Protocol):
    def glass_picture(self) -> GlassPicture | Unscanned | None:
        """None if there is none, or it cannot be read. A converted file has only what was found on it."""


def macro_image(path: Path) -> GlassPicture | None:
    # Loaded only when needed, which keeps other commands quick to start.
    import openslide

    try:
        with openslide.OpenSlide(path) as file:
            width_px, height_px = (
                int(file.properties.get(f"openslide.associated.macro.{side}", 0)) for side in ("width", "height")
            )
            if not 0 < width_px * height_px <= MAX_PIXELS:
                return None
            return GlassPicture(on_glass(np.asarray(file.associated_images["macro"])))
    except openslide.OpenSlideError:
        return None
