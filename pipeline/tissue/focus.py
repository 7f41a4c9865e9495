"""Maps blur from samples of the finest level: first spread over the tissue, then along the borders of what is soft."""

import math
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np

from pipeline.arrays import Floats, Integers, Mask
from pipeline.slides.protocol import SCALE_TOLERANCE, Slide
from pipeline.slides.sharpness import WORKING_MPP
from pipeline.tissue.focus_samples import Samples
from pipeline.tissue.shapes import grown, joined, pieces

# Coarser images do not show nuclei, however sharp.
MAX_MPP = 3
# In coarser images, slight blur passes unseen, and a sheet of large nuclei is as smooth as blurred tissue.
MAX_FULL_CHECK_MPP, MIN_ROUGH_BLUR_PX = 1.1, 0.9
MIN_IMAGE_PX = 48
FIRST_SAMPLES, SAMPLES_PER_ROUND, ROUNDS = 500, 120, 4
# A square of 0.15 mm² is 390 µm wide.
CLOSE_SPACING_UM = 250
# Where the finest level is damaged or has not all arrived, a coarser one is sampled.
MAX_UNREAD_SHARE, FALLBACK_MPP = 0.05, 2.2
# Blur counts where it adds this much to the slide's own sharp parts, and wherever it exceeds the maximum.
# In coarse images the pixels set the limits.
ADDED_BLUR_UM, MIN_ADDED_BLUR_PX, MAX_BLUR_UM, MIN_MAX_BLUR_PX = 0.65, 0.7, 0.8, 1.4
# A small soft spot may be a smooth structure, or a speck above the section. In a small field, its share counts.
MIN_SAMPLES_IN_REGION, MIN_REGION_UM2, MIN_REGION_SHARE = 3, 50_000, 0.1


def can_judge_focus(slide: Slide) -> bool:
    assert slide.pixel_size
    mpp = max(slide.pixel_size)
    return mpp <= MAX_MPP and min(slide.width_px, slide.height_px) >= MIN_IMAGE_PX * max(1, WORKING_MPP / mpp)


def find_blur(slide: Slide, tissue: Mask, pool: Executor, tick: Callable[[], None]) -> Mask | None:
    """On the grid of `tissue`, which spans the slide. None if no sample showed enough to judge."""
    assert slide.pixel_size
    missing = slide.condition.missing
    for shrink in sorted({1, max(1, int(FALLBACK_MPP / max(slide.pixel_size)))}):
        samples = Samples(slide, shrink, tissue, pool, tick)
        spacing = math.sqrt(np.count_nonzero(samples.untried) / FIRST_SAMPLES)
        samples.take(_spread(samples.untried, FIRST_SAMPLES))
        if samples.unread_share <= MAX_UNREAD_SHARE:
            break
    blurred = _refine(samples, spacing)
    # A scan is complete without a finer level than its model reads.
    slide.condition.missing = missing
    return None if blurred is None else samples.on_survey(blurred) & tissue


def find_veiled(slide: Slide, solid: Mask, mpp: float, pool: Executor, tick: Callable[[], None]) -> Mask:
    """Where a model that reads at `mpp` sees blur, or no detail at all. The samples lie close on a slide of any size.

    That may be colloid or mucus as well as the heaviest blur, so it is no reason for a rescan.
    """
    assert slide.pixel_size
    shrink = max(1, int(min(mpp, MAX_MPP) * SCALE_TOLERANCE / max(slide.pixel_size)))
    samples = Samples(slide, shrink, solid, pool, tick, flat_blur_px=math.inf)
    spacing = max(1, CLOSE_SPACING_UM / samples.side_um)
    samples.take(_lattice(np.argwhere(samples.untried), spacing))
    veiled = _refine(samples, spacing, int(samples.judged.sum()))
    return np.zeros_like(solid) if veiled is None else samples.on_survey(veiled) & solid


def _refine(samples: Samples, spacing: float, per_round: int = SAMPLES_PER_ROUND) -> Mask | None:
    if not samples.judged.any():
        return None
    limit_px = _limit_px(samples.blur_px[samples.judged], samples.working_mpp)
    for _ in range(ROUNDS):
        soft = samples.nearest(samples.blur_px > limit_px)
        spacing /= 2
        border = grown(soft, max(1, spacing)) & grown(~soft & samples.cells, max(1, spacing))
        samples.take(_spread(border & samples.untried, per_round))
    is_soft = samples.blur_px > limit_px
    needed = min(MIN_SAMPLES_IN_REGION, int(samples.judged.sum()))
    regions = pieces(
        samples.nearest(is_soft), min(MIN_REGION_UM2 / samples.side_um**2, MIN_REGION_SHARE * samples.cells.sum())
    )
    return joined((part for part in regions if is_soft[part.window][part.mask].sum() >= needed), is_soft)


def _limit_px(blurs_px: Floats, mpp: float) -> float:
    added_px = max(ADDED_BLUR_UM / mpp, MIN_ADDED_BLUR_PX if mpp <= MAX_FULL_CHECK_MPP else MIN_ROUGH_BLUR_PX)
    most_px = max(MAX_BLUR_UM / mpp, MIN_MAX_BLUR_PX)
    sharp_px, usual_px = np.percentile(np.append(blurs_px[blurs_px < most_px], most_px), [25, 75]).tolist()
    # Where sharpness varies by itself, blur must also stand out from that.
    return float(min(max(math.hypot(sharp_px, added_px), 2 * usual_px - sharp_px), most_px))


def _spread(cells: Mask, count: int) -> Integers:
    """Up to that many cells, evenly."""
    places = np.argwhere(cells)
    side = max(1, math.sqrt(len(places) / count))
    while len(chosen := _lattice(places, side)) > count:
        side *= 1.1
    return chosen


def _lattice(places: Integers, side: float) -> Integers:
    """From each square of a lattice, the place nearest to its center."""
    squares, within = np.divmod((places + 0.5) / side, 1)
    order = np.argsort(np.square(within - 0.5).sum(axis=1), kind="stable")
    firsts = np.unique((squares @ [squares.max(initial=0) + 1, 1])[order], return_index=True)[1]
    return np.asarray(places[order[firsts]])
