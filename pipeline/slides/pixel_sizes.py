"""Which of the numbers in a file are the size of a pixel on the glass slide."""

from collections.abc import Sequence

from pipeline.slides.protocol import PixelSize

UM_PER_INCH = 25_400
# Cameras and editors write 72 to 2,400 dots per inch whatever the objective, which is 10.6 µm or more.
MAX_RESOLUTION_MPP = 10
# A meter. Anything larger is no measurement, and may not fit a DICOM header.
MAX_STATED_UM = 1e6
UM_PER_UNIT = {
    **dict.fromkeys(["µm", "μm", "um", "micron", "microns", "\\u00b5m"], 1.0),
    "pm": 1e-6,
    "å": 1e-4,
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
    "in": UM_PER_INCH,
    "inch": UM_PER_INCH,
}


def from_lengths(x_um: float, y_um: float) -> PixelSize | None:
    return PixelSize(x_um, y_um) if 0 < x_um < MAX_STATED_UM and 0 < y_um < MAX_STATED_UM else None


def from_resolution(pixels_per_unit: Sequence[float], unit_um: float) -> PixelSize | None:
    """None for a resolution that is meant for screens and printers."""
    size = from_lengths(*(unit_um / float(count) if count else 0 for count in pixels_per_unit))
    return size if size and max(size) <= MAX_RESOLUTION_MPP else None


def number(written: object) -> float:
    """Zero if it is none. Scanners write decimal commas where their computer's language has them."""
    try:
        return float(str(written).replace(",", "."))
    except ValueError:
        return 0


def stated_or_given(stated: PixelSize | None, mpp: float | None) -> PixelSize | None:
    return stated or given_or_guessed(mpp, None)


def given_or_guessed(mpp: float | None, by_dots_per_inch: PixelSize | None) -> PixelSize | None:
    """A camera's dots per inch may be those of its sensor, so the user knows better."""
    return PixelSize(mpp, mpp) if mpp else by_dots_per_inch
