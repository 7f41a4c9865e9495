"""Merges neighboring fields into ranked regions with outlines."""

from collections.abc import Sequence

import cv2
import numpy as np

from pipeline.decision.assessment import area_allowance, damped_anomaly
from pipeline.decision.mandate import Mandate
from pipeline.decision.scoring import FieldScore, clusters, sigmoid
from pipeline.findings import Judgment, Point, Region, RegionKind
from pipeline.model.card import Card
from pipeline.slides.protocol import Box, Slide
from pipeline.tissue.grid import Grid

MAX_REGIONS = {
    RegionKind.SUSPICIOUS: 10,
    RegionKind.ANOMALOUS: 5,
    RegionKind.UNREAD: 5,
    RegionKind.ARTIFACT: 5,
    RegionKind.UNFAMILIAR: 5,
}
# Each field is drawn this many pixels wide to trace its outline.
OUTLINE_ZOOM = 8


def find_regions(
    scores: Sequence[FieldScore], judgment: Judgment, mandate: Mandate, card: Card, grid: Grid, slide: Slide
) -> list[Region]:
    """Most suspicious first. Nothing is ranked by scores that are withheld."""
    anomalous_from = card.recipe.hlac.sigmas + area_allowance(scores)
    is_scored = judgment.familiar and mandate.shows_scores
    members: dict[RegionKind, list[FieldScore]] = {kind: [] for kind in MAX_REGIONS}
    for field in scores:
        is_suspicious = field.log_odds is not None and sigmoid(field.evidence) > mandate.suspicious_from
        kinds = {
            RegionKind.SUSPICIOUS: is_scored and is_suspicious,
            RegionKind.ANOMALOUS: is_scored and not is_suspicious and damped_anomaly(field) > anomalous_from,
            RegionKind.UNREAD: field.unread_mm2,
            # Blur and folds are measured against the model's own tissue.
            RegionKind.ARTIFACT: field.inked_mm2 or (mandate.shows_scores and field.artifact_mm2),
            RegionKind.UNFAMILIAR: is_scored and field.unfamiliar and field.fullness > 0.5 and not field.artifact_mm2,
        }
        for kind in filter(kinds.get, kinds):
            members[kind].append(field)

    regions = []
    for kind, fields in members.items():
        is_ranked = kind == RegionKind.SUSPICIOUS
        ranked = sorted(clusters(fields), key=_worst_evidence if is_ranked else _extent, reverse=True)
        for cluster in ranked[: MAX_REGIONS[kind]]:
            peak = max(
                cluster, key=lambda field: (field.evidence,) if is_ranked else (field.inked_mm2, damped_anomaly(field))
            )
            region = Region(
                kind=kind,
                outline_px=_outline(cluster, grid, slide),
                peak_px=_point(grid.box(peak.cell), peak.peak if is_ranked else (0.5, 0.5), slide),
                area_mm2=sum(_area_mm2(field, kind) for field in cluster),
                malignancy=float(sigmoid(peak.evidence)) if is_ranked else None,
                anomaly_score=peak.anomaly if kind in (RegionKind.SUSPICIOUS, RegionKind.ANOMALOUS) else None,
            )
            regions.append(region)
    return regions


def _area_mm2(field: FieldScore, kind: RegionKind) -> float:
    if kind == RegionKind.UNREAD:
        return field.unread_mm2
    return field.inked_mm2 + field.artifact_mm2 if kind == RegionKind.ARTIFACT else field.tissue_mm2


def _worst_evidence(cluster: Sequence[FieldScore]) -> tuple[float, ...]:
    return (max(field.evidence for field in cluster),)


def _extent(cluster: Sequence[FieldScore]) -> tuple[float, ...]:
    """Ink comes first, so that the limit on regions never drops it."""
    return sum(field.inked_mm2 for field in cluster), len(cluster)


def _point(box: Box, shares: tuple[float, float], slide: Slide) -> Point:
    """So far down and across the box, and never past the slide's edge."""
    return min(box.x + shares[1] * box.width, slide.width_px - 1), min(
        box.y + shares[0] * box.height, slide.height_px - 1
    )


def _outline(cluster: Sequence[FieldScore], grid: Grid, slide: Slide) -> list[Point]:
    cells = np.array([field.cell for field in cluster])
    corner = cells.min(axis=0)
    mask = np.zeros(np.ptp(cells, axis=0) + 1, np.uint8)
    mask[tuple((cells - corner).T)] = 1
    zoomed = np.pad(mask.repeat(OUTLINE_ZOOM, 0).repeat(OUTLINE_ZOOM, 1), (0, 1))
    # Growing by one pixel puts the contour on the fields' edges, and joins fields that touch at a corner.
    grown = cv2.dilate(zoomed, np.ones((2, 2), np.uint8))
    (contour,), _ = cv2.findContours(grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    points = (contour[:, 0] / OUTLINE_ZOOM + corner[::-1]) * (grid.cell_width_px, grid.cell_height_px)
    # Half a pixel inside, where slide coordinates cannot turn negative.
    points = points.clip(0.5, (slide.width_px - 0.5, slide.height_px - 0.5))
    distinct = np.any(points != np.roll(points, 1, axis=0), axis=1)
    return [(x, y) for x, y in (points[distinct] if distinct.sum() > 2 else points).tolist()]
