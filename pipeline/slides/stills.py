"""PNG, JPEG and TIFF files as still images."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageOps
from PIL.MpoImagePlugin import MpoImageFile

from pipeline.arrays import Pixels
from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.overrides import override_attribute
from pipeline.slides import reasons
from pipeline.slides.pixel_sizes import UM_PER_INCH, from_resolution, given_or_guessed
from pipeline.slides.pixels import StillImage, bits_in_use, on_glass, to_8_bits, to_srgb
from pipeline.slides.protocol import MAX_FRAME_PIXELS, PixelSize

SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff"}
COLOR_MODES = {"RGB", "RGBA", "P", "CMYK", "YCbCr"}
MULTI_PICTURE_ENTRIES = 0xB002

# Pillow warns at its limit and refuses at twice that. Ours applies instead.
_without_pillows_limit = override_attribute(Image, "MAX_IMAGE_PIXELS", None)


@_without_pillows_limit
def open_image(path: Path, mpp: float | None, page: int = 0) -> StillImage:
    """`mpp` wins over the file's resolution. `page` is for TIFF files."""
    try:
        with Image.open(path, formats=["PNG", "JPEG", "TIFF"]) as image:
            image.seek(page)
            _check(image)
            profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
            stated = from_resolution(image.info.get("dpi", (0, 0)), UM_PER_INCH)
            width_px = image.width
            pixels = _pixels(image, path)
    except (OSError, SyntaxError, ValueError, EOFError, imagecodecs.PngError) as error:
        if "truncated" in str(error).lower():
            raise UnreadableError(reasons.CUT_SHORT) from error
        raise UnreadableError(
            "The file is not a readable PNG, JPEG or TIFF image: it is damaged or cut short."
        ) from error
    if stated and pixels.shape[1] != width_px:
        stated = PixelSize(stated.y_um, stated.x_um)
    return StillImage(to_srgb(pixels, profile), given_or_guessed(mpp, stated))


def _check(image: Image.Image) -> None:
    if image.mode not in COLOR_MODES:
        raise NotAnalyzableError(reasons.GRAY)
    if image.width * image.height > MAX_FRAME_PIXELS:
        raise UnreadableError(reasons.too_large_to_decode(image.width, image.height))
    if (count := _picture_count(image)) > 1:
        raise UnreadableError(reasons.several_images(count, "frames"))


def _picture_count(image: Image.Image) -> int:
    if not isinstance(image, MpoImageFile):
        return getattr(image, "n_frames", 1) if image.format == "PNG" else 1
    # Cameras append a preview of the same picture, and phones a gray map of its brightness.
    count = 0
    for frame, entry in reversed(list(enumerate((image.mpinfo or {})[MULTI_PICTURE_ENTRIES]))):
        image.seek(frame)
        count += image.mode != "L" and "Thumbnail" not in entry["Attribute"]["MPType"]
    return count


def _pixels(image: Image.Image, path: Path) -> Pixels:
    if image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", [])):
        # Pillow keeps the high byte, which is nearly black if only 12 bits are in use.
        samples = imagecodecs.png_decode(path.read_bytes())
        if samples.shape[2] < 3:
            raise NotAnalyzableError(reasons.GRAY)
        pixels = to_8_bits(samples, bits_in_use(samples[..., :3]))
        return on_glass(pixels) if samples.shape[2] == 4 else pixels
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        return on_glass(np.asarray(image.convert("RGBA")))
    return np.asarray(image.convert("RGB"))
