"""Checks a scan's quality, with no model and no training."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Mask
from pipeline.quality import QualityNote, RescanReason, ScanQuality
from pipeline.slides.protocol import Slide
from pipeline.tissue.mask import find_tissue
from pipeline.tissue.survey import Survey

MIN_RESCAN_SHARE = 0.05


@dataclass(frozen=True)
class QualityMaps:
    """The masks lie on the survey's grid."""

    # Fat included.
    tissue: Mask
    fat: Mask
    blurred: Mask
    folded: Mask
    inked: Mask
    summary: ScanQuality


def check_quality(slide: Slide, surveyed: Survey, pool: Executor, tick: Callable[[], None]) -> QualityMaps:
    tissue = find_tissue(surveyed.pixels, surveyed.mpp, surveyed.glass)
    nothing = np.zeros_like(tissue)
    tissue_mm2, inked_mm2 = (float(mask.sum() * surveyed.pixel_mm2) for mask in (tissue, surveyed.ink))
    color = surveyed.pixels[tissue].mean(axis=0) if tissue.any() else None
    is_inked = inked_mm2 > MIN_RESCAN_SHARE * tissue_mm2 > 0
    summary = ScanQuality(
        needs_rescan=is_inked,
        rescan_reason=RescanReason.INK.format(area_mm2=inked_mm2, place="as outlined") if is_inked else None,
        looks_like_he=None if color is None else bool(color[1] < color[[0, 2]].min()),
        tissue_mm2=tissue_mm2,
        blurred_mm2=None,
        folded_mm2=0,
        inked_mm2=inked_mm2,
        unscanned_mm2=None,
        stain_color=None if color is None else "#" + bytes(color.astype(np.uint8)).hex(),
        stain_strength=None if color is None else float(np.log10(surveyed.glass / (color + 1)).mean()),
        notes=(QualityNote.TISSUE_AT_EDGE.value,) if slide.is_whole_slide and tissue[[0, -1]].any() else (),
    )
    return QualityMaps(tissue, nothing, nothing, nothing, surveyed.ink, summary)
