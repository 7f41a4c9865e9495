"""Checks a scan's quality, with no model and no training."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Mask
from pipeline.quality import QualityNote, RescanReason, ScanQuality
from pipeline.slides.protocol import Slide
from pipeline.tissue.fat import find_fat
from pipeline.tissue.focus import MAX_FULL_CHECK_MPP, can_judge_focus, find_blur
from pipeline.tissue.folds import find_folds
from pipeline.tissue.places import place_in_words
from pipeline.tissue.stain import stain_color, stain_strength
from pipeline.tissue.survey import Survey
from pipeline.tissue.unscanned import find_unscanned

# Nearly every real slide has a few soft spots. A camera's field is often soft in a corner.
MIN_BLURRED_SHARE, MIN_BLURRED_SHARE_OF_FIELD, MIN_BLURRED_MM2 = 0.04, 0.25, 10
MIN_COVERED_MM2 = 0.2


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
    assert slide.pixel_size
    contents = surveyed.contents
    tissue, inked, densities = contents.tissue, contents.inked, contents.densities
    fat = find_fat(densities, tissue)
    solid = tissue & ~fat & ~inked
    folded = find_folds(densities, solid)
    # A fold is soft in any scan, and ink has a reason of its own.
    found = find_blur(slide, tissue & ~inked & ~folded, pool, tick) if can_judge_focus(slide) else None
    blurred, covered = np.zeros_like(tissue) if found is None else found, inked & tissue

    def area_mm2(mask: Mask) -> float:
        return float(np.count_nonzero(mask) * surveyed.pixel_mm2)

    tissue_mm2, reasons = area_mm2(tissue), []
    min_share = MIN_BLURRED_SHARE if slide.is_whole_slide else MIN_BLURRED_SHARE_OF_FIELD
    if area_mm2(blurred) > min(min_share * tissue_mm2, MIN_BLURRED_MM2):
        share = area_mm2(blurred) / tissue_mm2
        reasons.append(RescanReason.BLUR.sentence(area_mm2(blurred), place_in_words(blurred), share))
    if area_mm2(covered) > MIN_COVERED_MM2:
        reasons.append(RescanReason.INK.sentence(area_mm2(covered), place_in_words(covered)))
    unscanned = find_unscanned(slide, surveyed)
    if unscanned and unscanned.area_mm2:
        reasons.append(RescanReason.UNSCANNED.sentence(*unscanned))
    notes = {
        QualityNote.FOCUS_TOO_COARSE: not can_judge_focus(slide),
        QualityNote.FOCUS_NO_DETAIL: can_judge_focus(slide) and found is None and tissue_mm2 > 0,
        QualityNote.FOCUS_ROUGH: found is not None
        and slide.is_whole_slide
        and max(slide.pixel_size) > MAX_FULL_CHECK_MPP,
        QualityNote.TISSUE_AT_EDGE: slide.is_whole_slide and (solid[[0, -1]].any() or solid[:, [0, -1]].any()),
        QualityNote.FOLDS: folded.any(),
        QualityNote.INK_BESIDE_TISSUE: inked.any() and not covered.any(),
    }
    stain = densities.within(solid)
    summary = ScanQuality(
        needs_rescan=bool(reasons),
        rescan_reason=" ".join(reasons) or None,
        looks_like_he=contents.looks_like_he,
        tissue_mm2=tissue_mm2,
        blurred_mm2=None if found is None else area_mm2(blurred),
        folded_mm2=area_mm2(folded),
        inked_mm2=area_mm2(inked),
        unscanned_mm2=unscanned.area_mm2 if unscanned else None,
        stain_color=stain_color(stain) if len(stain) else None,
        stain_strength=stain_strength(stain) if len(stain) else None,
        notes=tuple(note.value for note, applies in notes.items() if applies),
    )
    return QualityMaps(tissue, fat, blurred, folded, inked, summary)
