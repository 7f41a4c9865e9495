"""Between pixels of the full-size image and millimeters on the glass slide."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset

from dicom_io.header import numbers, origin_mm, pixel_size, text
from pipeline.arrays import Floats


@dataclass(frozen=True)
class SlideGeometry:
    frame_of_reference_uid: str
    # The center of the first pixel.
    origin_mm: Floats
    # Rows: one pixel to the right, and one pixel down.
    steps_mm: Floats

    def to_mm(self, points_px: ArrayLike) -> Floats:
        """Pixel coordinates count from the image's corner, so the first center is (0.5, 0.5)."""
        return np.asarray(self.origin_mm + (np.asarray(points_px) - 0.5) @ self.steps_mm)

    def to_px(self, points_mm: ArrayLike) -> Floats:
        return np.asarray((np.asarray(points_mm) - self.origin_mm) @ np.linalg.inv(self.steps_mm) + 0.5)


def slide_geometry(header: Dataset) -> SlideGeometry | None:
    """None if the header does not place the image on the slide."""
    size, origin, cosines = pixel_size(header), origin_mm(header), numbers(header, "ImageOrientationSlide")
    if size is None or origin is None or len(cosines) != 6:
        return None
    directions = np.reshape(cosines, (2, 3))[:, :2]
    if not np.allclose(directions @ directions.T, np.eye(2), atol=0.01):
        return None
    steps_mm = directions * np.array(size)[:, None] / 1000
    return SlideGeometry(text(header, "FrameOfReferenceUID"), np.array(origin), steps_mm)
