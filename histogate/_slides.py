"""A slide's pixels."""

from histogate._arguments import PathLike, as_path, checked_mpp
from pipeline.arrays import Pixels
from pipeline.errors import HistogateError, UnreadableError
from pipeline.slides.protocol import MAX_FRAME_PIXELS, Box
from worker.intake.files.inputs import find_one


class Slide:
    """A whole slide or still image in any format that Histogate reads. `open_slide` makes one.

    Attributes:
        path, given_mpp: What it was opened with.
        width_px, height_px: The size of the full-size image.
        mpp: The width of a full-size pixel in µm, or None if it is unknown.
        is_whole_slide: True for a pyramid or an image over 2 mm².
    """

    def __init__(self, path: PathLike, mpp: float | None = None) -> None:
        self.path, self.given_mpp = as_path(path), checked_mpp(mpp)
        opened = self._opened = find_one(self.path).open(self.given_mpp)
        self.width_px, self.height_px, self.is_whole_slide = opened.width_px, opened.height_px, opened.is_whole_slide
        self.mpp = opened.pixel_size.x_um if opened.pixel_size else None

    def read(self, x_px: int, y_px: int, width_px: int, height_px: int, downsample: float = 1) -> Pixels:
        """Reads a rectangle as sRGB, into an array of rows, columns and three bytes.

        Args:
            x_px, y_px, width_px, height_px: In pixels of the full-size image, as regions and patches state them.
                What lies past the edge is white.
            downsample: By how much to shrink it.

        Raises:
            HistogateError: It is empty or over 150 million pixels, or holds tiles that are missing or corrupt.
        """
        if not (width_px >= 1 and height_px >= 1 and downsample > 0):
            raise HistogateError("The width and the height must be at least 1 pixel, and the downsample above 0.")
        columns, rows = (max(1, round(side / downsample)) for side in (width_px, height_px))
        if columns * rows > MAX_FRAME_PIXELS:
            raise HistogateError(f"One read gives at most {MAX_FRAME_PIXELS:,} pixels. Give a larger downsample.")
        reading = self._opened.read(Box(*map(int, (x_px, y_px, width_px, height_px))), columns, rows)
        if reading.unread.any():
            raise UnreadableError("Part of this rectangle is missing or corrupt.")
        return reading.pixels

    def __repr__(self) -> str:
        return f"<Slide of {self.width_px} × {self.height_px} px, mpp={self.mpp}>"


def open_slide(path: PathLike, mpp: float | None = None) -> Slide:
    """Opens a slide. Its pixels are read only when they are asked for.

    Args:
        path: A scanner's slide file, a PNG, JPEG or TIFF, a DICOM file, or a folder with one DICOM slide.
        mpp: µm per pixel, for an image that does not state it.

    Raises:
        HistogateError: There is no readable brightfield image at the path, or more than one.
    """
    return Slide(path, mpp)
