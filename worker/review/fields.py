"""Cuts the fields that training reads. They are cut when they are offered or labeled, and so outlive the purge."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from pipeline.arrays import Floats, Mask, Pixels
from pipeline.errors import HistogateError
from pipeline.export.pictures import jpeg
from pipeline.findings import Point
from pipeline.slides.pixels import resample
from pipeline.slides.protocol import GLASS, Box, PixelSize, Reading, Slide
from pipeline.slides.scale import size_problem
from pipeline.tissue.mask import find_tissue, glass_color

# Finer than the model needs, so that a person can judge the field and a later model can learn from it.
FIELD_PX = 1200
FIELD_UM, MIN_OUTLINE_UM = 800, 100
MAX_FIELDS = 12
PLAN_PX, TISSUE_CHECK_MPP, MIN_TISSUE_SHARE = 1024, 8, 0.1


class OutlineError(HistogateError):
    """Training could learn nothing from this outline."""


class FieldPicture(NamedTuple):
    mpp: float
    content: bytes


def cut_field(slide: Slide, box: Box) -> FieldPicture:
    mpp, reading = _read(slide, box)
    return FieldPicture(mpp, jpeg(reading.pixels))


def bounds(outline_px: Sequence[Point], slide: Slide) -> Box:
    corners = np.clip([np.min(outline_px, axis=0), np.max(outline_px, axis=0)], 0, (slide.width_px, slide.height_px))
    (left, top), (right, bottom) = corners.round().astype(int).tolist()
    return Box(left, top, right - left, bottom - top)


def cut_outline(slide: Slide, outline_px: Sequence[Point]) -> list[FieldPicture]:
    """What lies outside the outline was not labeled, so it becomes glass."""
    if problem := size_problem(slide):
        raise OutlineError(f"Training needs the pixel size. {problem}")
    assert slide.pixel_size
    outline, box = np.array(outline_px), bounds(outline_px, slide)
    if min(np.multiply(box[2:], slide.pixel_size)) < MIN_OUTLINE_UM:
        raise OutlineError(f"The outline is too small to learn from. It must be {MIN_OUTLINE_UM} µm wide and high.")
    pictures = []
    for cell in _cells(outline, box, slide.pixel_size)[: 2 * MAX_FIELDS]:
        mpp, (pixels, unread) = _read(slide, cell)
        inside = _inside(outline, cell, *pixels.shape[1::-1])
        pixels[~inside] = GLASS
        if not unread[inside].any() and _tissue_share(pixels, mpp) > MIN_TISSUE_SHARE:
            pictures.append(FieldPicture(mpp, jpeg(pixels)))
        if len(pictures) == MAX_FIELDS:
            break
    if not pictures:
        raise OutlineError("The outline holds too little readable tissue. Draw it closer around the tissue.")
    return pictures


def _cells(outline: Floats, box: Box, size: PixelSize) -> list[Box]:
    """The cells of a grid over the outline that lie mostly inside it, shuffled so that the first few are a sample."""
    xs, ys = (
        np.linspace(start, start + length, math.ceil(length * um / FIELD_UM) + 1).round().astype(int).tolist()
        for start, length, um in zip(box[:2], box[2:], size, strict=True)
    )
    plan = _inside(outline, box, PLAN_PX, PLAN_PX).astype(np.uint8) * np.uint8(255)
    shares = resample(plan, len(xs) - 1, len(ys) - 1).ravel()
    cells = [Box(x0, y0, x1 - x0, y1 - y0) for y0, y1 in pairwise(ys) for x0, x1 in pairwise(xs)]
    kept = np.flatnonzero(shares > shares.max() / 2)
    return [cells[index] for index in np.random.default_rng(0).permutation(kept)]


def _inside(outline: Floats, box: Box, width_px: int, height_px: int) -> Mask:
    points = ((outline - box[:2]) * (width_px / box.width, height_px / box.height)).round().astype(np.int32)
    return np.asarray(cv2.fillPoly(np.zeros((height_px, width_px), np.uint8), [points], (1,)), bool)


def _read(slide: Slide, box: Box) -> tuple[float, Reading]:
    assert slide.pixel_size
    x_um, y_um = slide.pixel_size
    mpp = max(x_um, y_um, max(box.width * x_um, box.height * y_um) / FIELD_PX)
    return mpp, slide.read(box, round(box.width * x_um / mpp), round(box.height * y_um / mpp))


def _tissue_share(pixels: Pixels, mpp: float) -> float:
    small = resample(pixels, *(max(1, round(side * mpp / TISSUE_CHECK_MPP)) for side in pixels.shape[1::-1]))
    return float(find_tissue(small, TISSUE_CHECK_MPP, glass_color(small)).mean())
