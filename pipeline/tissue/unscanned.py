"""Finds tissue that the photograph of the glass slide shows, and the scan does not."""

import cv2
import numpy as np

from pipeline.arrays import Floats, Pixels
from pipeline.slides.glass_picture import GlassPicture, HasGlassPicture, Unscanned
from pipeline.slides.pixels import resample
from pipeline.slides.protocol import Slide
from pipeline.tissue.densities import Densities, steps
from pipeline.tissue.mask import glass_color
from pipeline.tissue.places import place_in_words
from pipeline.tissue.registration import confirm_place, search_place, transform
from pipeline.tissue.shapes import Piece, grown, joined, pieces, wide_parts, without_gaps
from pipeline.tissue.survey import Survey

PHOTO_PX = 640
MIN_COLOR_DENSITY, MAX_HUE_CHANGE = 0.05, 0.12
# The place is known to about this, and crumbs smaller than a biopsy are left out on purpose.
TOLERANCE_MM, MIN_PIECE_MM2 = 0.4, 0.5
# Tissue lies on clear glass. A label is a rectangle, and print or a marker's line is thin.
MIN_GLASS_AROUND, GLASS_DENSITY, MAX_SHARE_OF_RECTANGLE, MIN_LABEL_MM2, MIN_WIDTH_MM = 0.6, 0.15, 0.93, 100, 0.35


def find_unscanned(slide: Slide, surveyed: Survey) -> Unscanned | None:
    """None unless there is a photograph, and the scan's place on it is certain."""
    picture = slide.glass_picture() if isinstance(slide, HasGlassPicture) else None
    return _compare(picture, surveyed) if isinstance(picture, GlassPicture) else picture


def _compare(picture: GlassPicture, surveyed: Survey) -> Unscanned | None:
    photo, scale = _small(picture.pixels)
    densities = Densities(photo, glass_color(photo), mpp=0)
    width_mm = surveyed.wanted.shape[1] * surveyed.mpp / 1000
    scan, place = _small(_color(surveyed.contents.densities))[0], None
    if picture.scan_corners_px is not None:
        place = confirm_place(scan, _color(densities), picture.scan_corners_px * scale, width_mm)
    if place is None and (place := search_place(scan, _color(densities), width_mm)) is None:
        return None
    pixel_mm = width_mm / float(np.linalg.norm(place[1] - place[0]))
    seen = _small((surveyed.wanted | (surveyed.contents.densities.most > steps(GLASS_DENSITY))) * np.uint8(255))[0]
    scanned = np.greater(cv2.warpAffine(seen, transform(seen.shape, place), photo.shape[1::-1]), 0)
    colored = _color(densities) > steps(MIN_COLOR_DENSITY)
    if not (colored & scanned).any():
        return None
    hue = np.median(_hues(densities.within(colored & scanned)), axis=0)

    def is_tissue(piece: Piece) -> bool:
        around = grown(piece.mask, 3) & ~grown(piece.mask, 1)
        is_glass_or_scanned = (densities.most[piece.window] < steps(GLASS_DENSITY)) | scanned[piece.window]
        area_px, (_, sides_px, _) = piece.mask.sum(), cv2.minAreaRect(np.argwhere(piece.mask).astype(np.int32))
        is_label = area_px > max(MIN_LABEL_MM2 / pixel_mm**2, MAX_SHARE_OF_RECTANGLE * np.prod(sides_px))
        # Pixel by pixel, because the colored noise at a holder's edge is gray or pink on average.
        hues = _hues(densities.within(piece.mask & colored[piece.window], piece.window))
        has_its_hue = len(hues) and np.median(np.linalg.norm(hues - hue, axis=1)) <= MAX_HUE_CHANGE
        lies_on_glass = np.count_nonzero(is_glass_or_scanned & around) > MIN_GLASS_AROUND * np.count_nonzero(around)
        return bool(has_its_hue and lies_on_glass and not is_label)

    whole = wide_parts(without_gaps(colored, 3), MIN_WIDTH_MM / pixel_mm)
    tissue = joined(filter(is_tissue, pieces(whole, MIN_PIECE_MM2 / pixel_mm**2, 3)), whole)
    left_out = joined(pieces(tissue & ~grown(scanned, TOLERANCE_MM / pixel_mm), MIN_PIECE_MM2 / pixel_mm**2), tissue)
    return Unscanned(float(left_out.sum() * pixel_mm**2), place_in_words(left_out, "that picture"))


def _small(pixels: Pixels) -> tuple[Pixels, float]:
    scale = min(1, PHOTO_PX / max(pixels.shape))
    return resample(pixels, *(max(1, round(side_px * scale)) for side_px in pixels.shape[1::-1])), scale


def _color(densities: Densities) -> Pixels:
    """Shadows, print and the holder are gray."""
    return densities.most - densities.least


def _hues(densities: Floats) -> Floats:
    return np.asarray(densities / densities.sum(axis=1, keepdims=True))
