"""PNG, JPEG and TIFF files as still images."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.pixels import StillImage, to_srgb
from pipeline.slide import MAX_FRAME_PIXELS, PixelSize

SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".svs"}
COLOR_MODES = {"RGB", "RGBA", "P", "CMYK", "YCbCr"}

# Pillow warns at its limit and refuses at twice that. Ours applies instead.
Image.MAX_IMAGE_PIXELS = None


def open_image(path: Path, mpp: float | None) -> StillImage:
    """Dots per inch are ignored: cameras write 72 or 96 whatever the objective."""
    try:
        with Image.open(path, formats=["PNG", "JPEG", "TIFF"]) as image:
            if image.width * image.height > MAX_FRAME_PIXELS:
                raise UnreadableError(
                    f"The image has {image.width} × {image.height} pixels; the limit for a still image is "
                    f"{MAX_FRAME_PIXELS:,}. Convert it to a DICOM whole slide."
                )
            if image.mode not in COLOR_MODES:
                raise NotAnalyzableError("The image is gray; only brightfield color images are analyzed.")
            profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
            ImageOps.exif_transpose(image, in_place=True)
            opaque: Image.Image = image
            if image.has_transparency_data:
                opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            pixels = np.asarray(opaque.convert("RGB"))
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableError("The file is not a readable PNG, JPEG or TIFF image.") from error
    return StillImage(to_srgb(pixels, profile), PixelSize(mpp, mpp) if mpp else None)
