"""Whether an image's pixel size can be believed, and suits a model."""

import math

from pipeline.errors import UnreadableError
from pipeline.slides.protocol import SCALE_TOLERANCE, PixelSize, Slide

# Twice the largest glass slide in use.
MAX_SIDE_MM = 400
# Light microscopes resolve about 0.2 µm.
MIN_MPP = 0.01
# Cameras that bin along one axis reach 2. Scanners' pixels are square, so on a slide it is a converter's mistake.
MAX_STILL_PIXEL_ASPECT, MAX_SLIDE_PIXEL_ASPECT = 2.05, 1.1
# Unless it is told the size, OrthancWSIDicomizer says that every slide is this wide.
PLACEHOLDER_SIDE_MM = 15
ADVICE = "Correct it at the source, or set true_mpp in a rule for this sender."


def scale_problem(slide: Slide, mpp: float) -> str | None:
    """Why the slide cannot be read at this scale, if it cannot."""
    size = slide.pixel_size
    if size is None:
        return size_problem(slide)
    is_too_coarse = max(size) > mpp * SCALE_TOLERANCE
    if not is_too_coarse and (side_mm := max(_sides_mm(slide.width_px, slide.height_px, size))) > MAX_SIDE_MM:
        raise UnreadableError(f"The image is {side_mm:.0f} mm across; the limit is {MAX_SIDE_MM} mm.")
    if problem := size_problem(slide):
        return problem
    if is_too_coarse:
        return f"The image is too coarse: it has {max(size):.3g} µm/px, and the model needs {mpp:.3g} or finer."
    return None


def size_problem(slide: Slide) -> str | None:
    """Why nothing on the slide can be measured, if that is so."""
    if slide.pixel_size is None:
        return "The pixel size is unknown. Give it with --mpp, or in a rule for this sender."
    return false_size(slide.width_px, slide.height_px, slide.pixel_size, is_whole_slide=slide.is_whole_slide)


def false_size(width_px: int, height_px: int, size: PixelSize, *, is_whole_slide: bool) -> str | None:
    """Why the stated pixel size is not to be believed, whatever the model."""
    stated, sides_mm = f"The stated pixel size of {in_words(size)}", _sides_mm(width_px, height_px, size)
    if min(size) < MIN_MPP:
        return f"{stated} cannot be true: no light microscope is that fine. {ADVICE}"
    if max(sides_mm) > MAX_SIDE_MM:
        return f"{stated} cannot be true: the image would be {max(sides_mm):.0f} mm across. {ADVICE}"
    if _is_placeholder(sides_mm, size):
        return f"{stated} cannot be true: it is a converter's default of {PLACEHOLDER_SIDE_MM} mm a side. {ADVICE}"
    if max(size) > (MAX_SLIDE_PIXEL_ASPECT if is_whole_slide else MAX_STILL_PIXEL_ASPECT) * min(size):
        return f"{stated} is far from square. {ADVICE}"
    return None


def in_words(size: PixelSize) -> str:
    return " × ".join(dict.fromkeys(f"{side_um:.3g}" for side_um in size)) + " µm"


def _sides_mm(width_px: int, height_px: int, size: PixelSize) -> tuple[float, float]:
    return width_px * size.x_um / 1000, height_px * size.y_um / 1000


def _is_placeholder(sides_mm: tuple[float, float], size: PixelSize) -> bool:
    """30,000 pixels of 0.5 µm are an honest 15 mm. A size that was worked out from the 15 mm is odd, or not square."""
    matches = [_same(side_mm, PLACEHOLDER_SIDE_MM) for side_mm in sides_mm]
    is_round = all(_same(side_um, round(side_um, 3)) for side_um in size)
    return (any(matches) and not is_round) or (all(matches) and not _same(*size))


def _same(one: float, other: float) -> bool:
    """To the precision of the converter's 32-bit arithmetic."""
    return math.isclose(one, other, rel_tol=3e-7)
