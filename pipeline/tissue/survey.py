"""A first, coarse look at a slide, to find the fields worth reading."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pipeline.arrays import Floats, Mask, Pixels
from pipeline.slides.pixels import resample
from pipeline.slides.protocol import Box, Reading, Slide
from pipeline.tissue.contents import Contents, find_contents
from pipeline.tissue.grid import Cell, Grid
from pipeline.tissue.mask import glass_color

SURVEY_MPP = 8
MIN_SURVEY_PX, MAX_SURVEY_PX = 64, 4096
BLOCK_PX = 512
OVERVIEW_PX = 1024


@dataclass(frozen=True)
class Survey:
    pixels: Pixels
    glass: Floats
    # Tissue, and whatever could not be read and so might be tissue.
    wanted: Mask
    contents: Contents
    mpp: float
    image_width_px: int
    image_height_px: int

    @property
    def pixel_mm2(self) -> float:
        return (self.mpp / 1000) ** 2

    def cells(self, grid: Grid) -> Iterator[Cell]:
        return (
            (row, column)
            for row, column in np.ndindex(grid.rows, grid.columns)
            if self.crop(grid.box((row, column))).any()
        )

    def crop(self, box: Box) -> Mask:
        """`wanted` within the box, as False where the box reaches past the image."""
        scale_y, scale_x = (self.wanted.shape[0] / self.image_height_px, self.wanted.shape[1] / self.image_width_px)
        top, left = int(box.y * scale_y), int(box.x * scale_x)
        crop = np.zeros((max(1, round(box.height * scale_y)), max(1, round(box.width * scale_x))), bool)
        inside = self.wanted[top : top + crop.shape[0], left : left + crop.shape[1]]
        crop[: inside.shape[0], : inside.shape[1]] = inside
        return crop


def survey(slide: Slide, field_mask_mpp: float | None, pool: Executor, tick: Callable[[], None]) -> Survey:
    """`field_mask_mpp` is the scale at which a model finds tissue in its fields. It decides nothing but `glass`."""
    assert slide.pixel_size
    sides_um = np.array([slide.width_px, slide.height_px]) * slide.pixel_size

    def read_at(mpp: float) -> Reading:
        width_px, height_px = (max(1, round(side_um / mpp)) for side_um in sides_um.tolist())
        return read_whole(slide, width_px, height_px, pool, tick)

    finest_mpp = float(sides_um.max() / MAX_SURVEY_PX)
    mpp = max(min(SURVEY_MPP, float(sides_um.max() / MIN_SURVEY_PX)), finest_mpp, *slide.pixel_size)
    pixels, unread = read_at(mpp)
    glass = glass_color(pixels)
    contents = find_contents(pixels, mpp, glass)
    if (glass_mpp := max(field_mask_mpp or mpp, finest_mpp)) != mpp:
        glass = glass_color(read_at(glass_mpp).pixels)
    return Survey(pixels, glass, contents.tissue | unread, contents, mpp, slide.width_px, slide.height_px)


def overview(slide: Slide, surveyed: Survey | None, pool: Executor, tick: Callable[[], None]) -> Pixels:
    """The slide as read, small enough to store and show."""
    scale = min(1, OVERVIEW_PX / max(slide.width_px, slide.height_px))
    width_px, height_px = max(1, round(slide.width_px * scale)), max(1, round(slide.height_px * scale))
    if surveyed and surveyed.pixels.shape[1] >= width_px:
        return resample(surveyed.pixels, width_px, height_px)
    return read_whole(slide, width_px, height_px, pool, tick).pixels


def read_whole(slide: Slide, width_px: int, height_px: int, pool: Executor, tick: Callable[[], None]) -> Reading:
    whole = Reading(np.empty((height_px, width_px, 3), np.uint8), np.empty((height_px, width_px), bool))

    def read_block(edges: tuple[tuple[int, int], tuple[int, int]]) -> None:
        (top, bottom), (left, right) = edges
        x0, x1 = (round(x * slide.width_px / width_px) for x in (left, right))
        y0, y1 = (round(y * slide.height_px / height_px) for y in (top, bottom))
        block = slide.read(Box(x0, y0, max(x1 - x0, 1), max(y1 - y0, 1)), right - left, bottom - top)
        whole.pixels[top:bottom, left:right], whole.unread[top:bottom, left:right] = block

    rows, columns = (list(pairwise([*range(0, side, BLOCK_PX), side])) for side in (height_px, width_px))
    for _ in pool.map(read_block, [(row, column) for row in rows for column in columns]):
        tick()
    return whole
