"""Opens SVS, Philips TIFF, OME-TIFF and plain TIFF files, whose tiles lie side by side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from tifffile import TiffPage

from pipeline.errors import UnreadableError
from pipeline.slides import reasons
from pipeline.slides.levels import LevelReader, TileCache
from pipeline.slides.pixel_sizes import given_or_guessed, stated_or_given
from pipeline.slides.pixels import StillImage
from pipeline.slides.planes import sharpest
from pipeline.slides.protocol import MAX_FRAME_PIXELS, Box, Condition, PixelSize, exceeds_a_field
from pipeline.slides.stills import open_image
from pipeline.slides.vendors.pyramid import TiledSlide
from pipeline.slides.vendors.tiff_layouts import Layout, downsample
from pipeline.slides.vendors.tiff_tiles import TiffLevel, has_true_colors

COMPARED_PX = 32
# A level that is wrongly left out costs only time, so a small sample will do for it.
PAGE_SAMPLE_PX, LEVEL_SAMPLE_PX = 1024, 256
# At these scales, two encodings or focal planes of one picture correlate at over 0.95, and two tissues near 0.
MIN_CORRELATION = 0.85
# Bare glass correlates with nothing, so a difference of a few steps in 255 passes too.
MAX_NOISE = 3


def open_layout(path: Path, layout: Layout, mpp: float | None) -> StillImage | TiledSlide:
    base, stated = layout.pages[0], layout.pixel_size
    size = given_or_guessed(mpp, stated) if layout.size_is_dots_per_inch else stated_or_given(stated, mpp)
    if not all(_is_a_view_of(path, layout, page) for page in layout.doubtful):
        raise UnreadableError(reasons.several_images(1 + len(layout.doubtful), "pages"))
    is_whole_slide = (
        layout.is_from_scanner
        or len(layout.pages) > 1
        or exceeds_a_field(base.imagewidth, base.imagelength, size)
        or base.imagewidth * base.imagelength > MAX_FRAME_PIXELS
    )
    if not has_true_colors(base):
        if base.is_subifd:
            raise UnreadableError("The full-size image is not in RGB. Save it as 8-bit RGB.")
        still = StillImage(open_image(path, None, base.index).pixels, size)
        still.is_whole_slide = is_whole_slide
        still.condition.notes += layout.notes
        return still
    downsamples = layout.downsamples or [downsample(base, page) for page in layout.pages]
    levels = _levels(path, list(zip(layout.pages, downsamples, strict=True)), layout.planes)
    slide = TiledSlide(levels, size, base.iccprofile, layout.notes)
    return slide if is_whole_slide else _in_memory(slide, base.tags.valueof("Orientation", 1))


def _levels(path: Path, pages: list[tuple[TiffPage, float]], planes: Sequence[TiffPage] = ()) -> list[TiffLevel]:
    """A label or a padded level can have the very shape of a level. Only its pixels tell."""

    def sharpest_like(page: TiffPage, factor: float, finer: TiffLevel | None = None) -> TiffLevel:
        others = [other for other in planes if other.shape == page.shape and other.offset != page.offset]
        return sharpest([TiffLevel(path, plane, factor, finer) for plane in (page, *others)])

    levels = [sharpest_like(*pages[0])]
    for page, factor in pages[1:]:
        level = sharpest_like(page, factor, levels[-1])
        if _shows_the_same(levels, level, LEVEL_SAMPLE_PX):
            levels.append(level)
    return levels


def _in_memory(slide: TiledSlide, orientation: int) -> StillImage:
    pixels, unread = slide.read(Box(0, 0, slide.width_px, slide.height_px), slide.width_px, slide.height_px)
    if unread.any():
        raise UnreadableError("The file is damaged: part of the image cannot be decoded.")
    size = slide.pixel_size
    if orientation != 1:
        image = Image.fromarray(pixels)
        image.getexif()[ExifTags.Base.Orientation] = orientation
        pixels = np.asarray(ImageOps.exif_transpose(image))
        size = PixelSize(size.y_um, size.x_um) if size and pixels.shape[1] != slide.width_px else size
    still = StillImage(pixels, size)
    still.condition = slide.condition
    return still


def _is_a_view_of(path: Path, layout: Layout, page: TiffPage) -> bool:
    base = layout.pages[0]
    if not (has_true_colors(base) and has_true_colors(page)):
        return False
    if max(page.imagewidth, page.imagelength) < 2 * COMPARED_PX:
        # The tip of a pyramid is too small to compare, and too small to be another image.
        return True
    larger = [other for other in layout.pages if other is not page and other.imagewidth >= page.imagewidth]
    levels = [TiffLevel(path, other, downsample(base, other)) for other in larger]
    return _shows_the_same(levels, TiffLevel(path, page, downsample(base, page)), PAGE_SAMPLE_PX)


def _shows_the_same(larger: list[TiffLevel], level: TiffLevel, sample_px: int) -> bool:
    """Compares them around the level's most detailed tile."""
    tile = int(np.argmax(level.byte_counts[: level.tile_count]))
    width_px, height_px = min(level.width_px, sample_px), min(level.height_px, sample_px)
    x, y = min(int(level.x[tile]), level.width_px - width_px), min(int(level.y[tile]), level.height_px - height_px)
    box = Box(x, y, width_px, height_px)
    box_above = Box(*(round(side * level.downsample) for side in box))
    expected = TiledSlide(larger, None, None).read(box_above, COMPARED_PX, COMPARED_PX)
    found = LevelReader(0, level, 1, TileCache(), Condition()).read(box, COMPARED_PX, COMPARED_PX)
    known = ~(expected.unread | found.unread)
    one, other = (reading.pixels[known].mean(axis=-1) for reading in (expected, found))
    if np.abs(one - other).sum() <= MAX_NOISE * known.sum():
        return True
    return bool(one.std() and other.std() and np.corrcoef(one, other)[0, 1] >= MIN_CORRELATION)
