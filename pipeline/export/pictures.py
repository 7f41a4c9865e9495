"""Pictures of findings, for people."""

import cv2
import numpy as np

from pipeline.arrays import Floats, Pixels
from pipeline.decision.heat import spread_scores
from pipeline.findings import Artifact, Findings, HeatMap, Point, Region, RegionKind
from pipeline.slides.pixels import resample

Color = tuple[int, int, int]

# Yellow occurs in no H&E stain, and stands out with any kind of color blindness.
TINT = (255, 232, 0)
# From a score that is just suspicious to a score of 1. The tissue stays visible under both.
TINT_OPACITY = (0.15, 0.45)
OUTLINE_COLORS = {RegionKind.SUSPICIOUS: (0, 0, 0), RegionKind.ANOMALOUS: (0, 114, 178)}
RESCAN_COLOR, OTHER_OUTLINE_COLOR = (213, 94, 0), (110, 110, 110)
MARKER_RADIUS_PX = 9


def outline_color(kind: RegionKind, artifact: Artifact | None) -> Color:
    if artifact in (Artifact.BLUR, Artifact.INK):
        return RESCAN_COLOR
    return OUTLINE_COLORS.get(kind, OTHER_OUTLINE_COLOR)


def heat_map_picture(findings: Findings) -> Pixels:
    """The overview, with suspicious tissue tinted, and the regions outlined and numbered."""
    height, width = findings.overview.shape[:2]
    scale = np.array([width / findings.width_px, height / findings.height_px])
    picture = _tinted(findings, findings.heat_map) if findings.heat_map else findings.overview.copy()
    colored = [(region, outline_color(region.kind, region.artifact)) for region in findings.regions]
    numbered = list(enumerate(colored, 1))[::-1]
    for _, (region, color) in numbered:
        outline = (np.array(region.outline_px) * scale).astype(np.int32)
        cv2.polylines(picture, [outline], True, color, 2, cv2.LINE_AA)
    for number, (region, color) in numbered:
        top = scale * _edge_above_hot_spot(region) - (0, MARKER_RADIUS_PX)
        x, y = top.clip(MARKER_RADIUS_PX, np.subtract((width, height), MARKER_RADIUS_PX)).astype(int).tolist()
        cv2.circle(picture, (x, y), MARKER_RADIUS_PX, color, cv2.FILLED, cv2.LINE_AA)
        corner = (x - 4 * len(str(number)), y + 4)
        cv2.putText(picture, str(number), corner, cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255), 1, cv2.LINE_AA)
    return picture


def _edge_above_hot_spot(region: Region) -> Point:
    """A number there is near what matters, and hides none of it."""
    (x, y), starts = region.hot_spot_px, np.array(region.outline_px)
    sides = np.hstack([starts, np.roll(starts, 1, axis=0)])
    x0, y0, x1, y1 = sides[(sides[:, 0] <= x) != (sides[:, 2] <= x)].T
    return x, float((y0 + (x - x0) / (x1 - x0) * (y1 - y0)).min(initial=y))


def tint_png(findings: Findings, heat_map: HeatMap) -> bytes:
    """The tint alone, to lay over the slide. It is opaque at a score of 1, and clear where nothing is suspicious."""
    alpha = (255 / TINT_OPACITY[1] * _tint_opacity(findings, heat_map)).round().astype(np.uint8)
    return cv2.imencode(".png", np.dstack([np.full_like(findings.overview, TINT[::-1]), alpha]))[1].tobytes()


def _tinted(findings: Findings, heat_map: HeatMap) -> Pixels:
    overview, weights = findings.overview, _tint_opacity(findings, heat_map)
    return np.asarray(cv2.blendLinear(np.full_like(overview, TINT), overview, weights, 1 - weights), np.uint8)


def _tint_opacity(findings: Findings, heat_map: HeatMap) -> Floats:
    """For each pixel of the overview."""
    height, width = findings.overview.shape[:2]
    pixel_px = np.array([findings.width_px / width, findings.height_px / height])
    scores, is_suspicious = spread_scores(heat_map, (height, width), pixel_px)
    opacity = np.interp(scores, (heat_map.suspicious_from, 1), TINT_OPACITY) * is_suspicious
    is_tissue = resample(heat_map.tissue.view(np.uint8), width, height) > 0
    return np.asarray(opacity * is_tissue, np.float32)


def thumbnail(pixels: Pixels, side_px: int) -> bytes:
    height, width = pixels.shape[:2]
    scale = min(1, side_px / max(width, height))
    return jpeg(resample(pixels, max(1, round(width * scale)), max(1, round(height * scale))), 80)


def png(pixels: Pixels) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def jpeg(pixels: Pixels, quality: int = 92) -> bytes:
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return encoded.tobytes()
