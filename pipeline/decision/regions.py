"""Ranked regions, whose outlines follow the finding and the tissue's edge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage
from scipy.special import logit

from pipeline.arrays import Floats, Mask
from pipeline.decision.assessment import area_allowance, damped_anomaly
from pipeline.decision.heat import spread_scores
from pipeline.decision.outlines import longest_diameter, nearest_inside, trace
from pipeline.decision.reasons import Unfamiliarity
from pipeline.decision.scoring import FieldScore
from pipeline.features.examination import Examination
from pipeline.findings import Artifact, HeatMap, Region, RegionKind
from pipeline.slides.protocol import Box
from pipeline.tissue.grid import Grid

# Of each kind. The notes say how many more there are.
MAX_SUSPICIOUS_REGIONS, MAX_OTHER_REGIONS = 20, 5
# Smaller pieces are listed only where nothing larger ranks first.
MIN_REGION_MM2 = 0.01
# An outline leaves out glass, and other tissue, from this width on.
MIN_GLASS_HOLE_UM, MIN_OTHER_HOLE_UM = 80, 500


@dataclass(frozen=True)
class _Piece:
    """A connected part of a mask, cut to its bounds."""

    window: tuple[slice, slice]
    mask: Mask
    # The highest value in it. Where nothing is ranked, it is 0.
    peak: float
    area_mm2: float


class Regions:
    """Collects a slide's regions, in the order in which they are added."""

    def __init__(self, examination: Examination) -> None:
        self.examination, self.tissue = examination, examination.quality.tissue
        self.found: list[Region] = []
        self.notes: list[str] = []

    def add_suspicious(self, heat_map: HeatMap, scores: Sequence[FieldScore], grid: Grid) -> None:
        if not (heat_map.scores > heat_map.suspicious_from).any():
            return
        values, is_suspicious = spread_scores(heat_map, self.tissue.shape, self._pixel_px)
        mask = is_suspicious & self.tissue
        # Interpolation must not reach across glass to a fragment that has no suspicious patch.
        pieces, _ = ndimage.label(mask)
        mask &= np.isin(pieces, np.unique(pieces[values > heat_map.suspicious_from]))
        # The slide's score must have its region, even where the survey saw no tissue.
        if not mask[values == values.max()].any():
            mask |= values == values.max()
        anomalies = {field.cell: field.anomaly for field in scores}
        for region, peak in self._regions(RegionKind.SUSPICIOUS, mask, values, MAX_SUSPICIOUS_REGIONS):
            x_px, y_px = region.hot_spot_px
            anomaly = anomalies.get((int(y_px // grid.cell_height_px), int(x_px // grid.cell_width_px)))
            score = float(heat_map.scores.flat[np.nanargmin(np.abs(heat_map.scores - peak))])
            self.found.append(replace(region, malignancy=score, anomaly_score=anomaly))

    def add_anomalous(self, scores: Sequence[FieldScore], grid: Grid, sigmas: float, suspicious_from: float) -> None:
        anomalous_from = sigmas + area_allowance(scores)
        fields = [
            field
            for field in scores
            if damped_anomaly(field) > anomalous_from
            and (field.log_odds is None or field.evidence <= logit(suspicious_from))
        ]
        values = self._paint([(grid.box(field.cell), field.anomaly or 0) for field in fields])
        for region, peak in self._regions(RegionKind.ANOMALOUS, (values > 0) & self.tissue, values):
            self.found.append(replace(region, anomaly_score=peak))

    def add_unfamiliar(self, scores: Sequence[FieldScore], grid: Grid) -> None:
        fields = [one for one in scores if one.unfamiliar not in (None, Unfamiliarity.SPOILED) and one.fullness > 0.5]
        mask = (self._paint([(grid.box(field.cell), 1) for field in fields]) > 0) & self.tissue
        self.found += [region for region, _ in self._regions(RegionKind.UNFAMILIAR, mask)]

    def add_unread(self, scores: Sequence[FieldScore], grid: Grid) -> None:
        """Each field that lacks some of its pixels counts whole."""
        mask = self._paint([(grid.box(field.cell), 1) for field in scores if field.unread_mm2]) > 0
        self.found += [region for region, _ in self._regions(RegionKind.UNREAD, mask & self.examination.survey.wanted)]

    def add_artifacts(self, *, with_filtered: bool) -> None:
        quality = self.examination.quality
        masks = {Artifact.INK: quality.inked, Artifact.BLUR: self.examination.blurred, Artifact.FOLD: quality.folded}
        masks |= {Artifact.FILTERED: self.examination.filtered()} if with_filtered else {}
        for artifact, mask in masks.items():
            regions = self._regions(RegionKind.ARTIFACT, mask, name=artifact)
            self.found += [replace(region, artifact=artifact) for region, _ in regions]

    def _paint(self, boxes: Sequence[tuple[Box, float]]) -> Floats:
        values = np.zeros(self.tissue.shape, np.float32)
        for box, value in boxes:
            values[self.examination.window(box)] = value
        return values

    @property
    def _pixel_px(self) -> Floats:
        """The width and height of one of the survey's pixels, in the slide's."""
        slide = self.examination.slide
        return np.asarray(np.divide((slide.width_px, slide.height_px), self.tissue.shape[::-1]))

    def _regions(
        self,
        kind: RegionKind,
        mask: Mask,
        values: Floats | None = None,
        limit: int = MAX_OTHER_REGIONS,
        name: str | None = None,
    ) -> Iterator[tuple[Region, float]]:
        """The highest value first, and then the largest."""
        ranked = sorted(self._pieces(mask, values), key=lambda piece: (piece.peak, piece.area_mm2), reverse=True)
        listed = [*ranked[:1], *(piece for piece in ranked[1:] if piece.area_mm2 >= MIN_REGION_MM2)]
        if unlisted := listed[limit:]:
            area_mm2 = sum(piece.area_mm2 for piece in unlisted)
            self.notes.append(
                f"Regions not outlined ({name or kind}): {len(unlisted)} more, of {area_mm2:.2g} mm² in all."
            )
        for piece in listed[:limit]:
            yield self._region(kind, piece, values), piece.peak

    def _pieces(self, mask: Mask, values: Floats | None) -> Iterator[_Piece]:
        if not mask.any():
            return
        labels, _ = ndimage.label(mask)
        for number, window in enumerate(ndimage.find_objects(labels), 1):
            own = labels[window] == number
            peak = 0 if values is None else float(values[window][own].max())
            yield _Piece(window, own, peak, int(own.sum()) * self.examination.survey.pixel_mm2)

    def _region(self, kind: RegionKind, piece: _Piece, values: Floats | None) -> Region:
        pixel_um, corner = self.examination.survey.mpp, [side.start for side in piece.window[::-1]]
        glass = ~piece.mask & ~self.tissue[piece.window]
        kept_out = (_depth(glass) * pixel_um > MIN_GLASS_HOLE_UM / 2) | (
            _depth(~piece.mask) * pixel_um > MIN_OTHER_HOLE_UM / 2
        )
        outline = trace(piece.mask, kept_out)
        hottest = piece.mask if values is None else piece.mask & (values[piece.window] == piece.peak)
        on_tissue = hottest & self.tissue[piece.window]
        depths = _depth(on_tissue if on_tissue.any() else hottest)
        # A band is about equally deep all along.
        deepest = np.argwhere(depths > depths.max() - 1)[:, ::-1]
        middle = deepest[np.linalg.norm(deepest - deepest.mean(axis=0), axis=1).argmin()]
        x_px, y_px = (nearest_inside(outline, middle + 0.5) + corner) * self._pixel_px
        # Half a pixel inside, where slide coordinates cannot turn negative.
        outline_px = (
            ((outline + corner) * self._pixel_px).round(1).clip(0.5, self._pixel_px * self.tissue.shape[::-1] - 0.5)
        )
        return Region(
            kind=kind,
            outline_px=[(x, y) for x, y in outline_px.tolist()],
            hot_spot_px=(round(float(x_px), 1), round(float(y_px), 1)),
            area_mm2=piece.area_mm2,
            diameter_mm=longest_diameter(outline) * pixel_um / 1000,
        )


def _depth(mask: Mask) -> Floats:
    """Each pixel's distance from the mask's edge."""
    return np.asarray(cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1])
