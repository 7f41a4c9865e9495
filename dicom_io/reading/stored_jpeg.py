"""Finds the stored frame that a browser can show as it is."""

import imagecodecs
import numpy as np

from dicom_io.reading.reader import Pyramid
from pipeline.errors import UnreadableError
from pipeline.slides.codestreams import DECODING_ERRORS, inspect_jpeg
from pipeline.slides.pixels import is_srgb
from pipeline.slides.protocol import Box

# A level's size is rounded, so its far edge is this much off an exact halving, in its own pixels.
MAX_DRIFT_PX = 1.5
# A browser obeys these segments, and DICOM's readers do not.
BROWSER_INSTRUCTIONS = (b"ICC_PROFILE\0", b"Exif\0\0")


def stored_jpeg(pyramid: Pyramid, box: Box, side_px: int) -> bytes | None:
    """None unless one frame shows exactly this square at this size, and needs no correction."""
    downsample = box.width / side_px
    reader, tiles = pyramid.open_level(pyramid.scan.level_for(downsample))
    drift_px = abs(reader.downsample - downsample) * max(tiles.width_px, tiles.height_px)
    if (drift_px + max(map(abs, reader.offset_px))) / downsample > MAX_DRIFT_PX or not is_srgb(tiles.icc_profile):
        return None
    x, y = box.x / downsample, box.y / downsample
    found = tiles.overlapping(x, y, x + side_px, y + side_px).tolist()
    if len(found) != 1 or (tiles.x[found[0]], tiles.y[found[0]]) != (x, y) or not tiles.was_received(found[0]):
        return None
    data = tiles.stored(found[0])
    try:
        stream = inspect_jpeg(data)
        is_plain = stream.baseline_subsampling and not any(name in data for name in BROWSER_INSTRUCTIONS)
        if not is_plain or (stream.width_px, stream.height_px) != (side_px, side_px):
            return None
        # Left to itself, libjpeg believes the markers, as browsers do. The comparison also rules out padding.
        true_pixels = tiles.decode(found[0])
        return data if true_pixels is not None and np.array_equal(imagecodecs.jpeg8_decode(data), true_pixels) else None
    except (UnreadableError, *DECODING_ERRORS):
        return None
