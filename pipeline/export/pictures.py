"""Pictures of findings, for people."""

import cv2
import numpy as np

from pipeline.arrays import Pixels
from pipeline.findings import Findings, RegionKind
from pipeline.slides.pixels import resample

# Cividis runs from blue to yellow and reads the same with any kind of color blindness.
COLOR_MAP = cv2.COLORMAP_CIVIDIS
OVERLAY_OPACITY = 0.45
OUTLINE_COLORS = {RegionKind.SUSPICIOUS: (0, 0, 0), RegionKind.ANOMALOUS: (0, 114, 178)}
OTHER_OUTLINE_COLOR = (110, 110, 110)


def heat_map_picture(findings: Findings) -> Pixels:
    """The overview, tinted by each field's malignancy, with the regions outlined and numbered."""
    picture = findings.overview.copy()
    height, width = picture.shape[:2]
    scale = np.array([width / findings.width_px, height / findings.height_px])
    if heat_map := findings.heat_map:
        rows = ((np.arange(height) + 0.5) / scale[1] // heat_map.cell_height_px).astype(int)
        columns = ((np.arange(width) + 0.5) / scale[0] // heat_map.cell_width_px).astype(int)
        levels = (np.nan_to_num(heat_map.scores) * 255).astype(np.uint8)
        colors = np.asarray(cv2.applyColorMap(levels, COLOR_MAP))[..., ::-1][rows].take(columns, axis=1)
        tinted = cv2.addWeighted(colors, OVERLAY_OPACITY, picture, 1 - OVERLAY_OPACITY, 0)
        is_scored = np.isfinite(heat_map.scores)[rows].take(columns, axis=1)
        is_tissue = resample(heat_map.tissue.view(np.uint8), width, height) > 0
        cv2.copyTo(tinted, (is_scored & is_tissue).view(np.uint8), picture)
    for number, region in reversed(list(enumerate(findings.regions, 1))):
        outline = (np.array(region.outline_px) * scale).astype(np.int32)
        color = OUTLINE_COLORS.get(region.kind, OTHER_OUTLINE_COLOR)
        x, y = (np.array(region.peak_px) * scale).astype(int).tolist()
        for ink, thickness in (((255, 255, 255), 4), (color, 2)):
            cv2.polylines(picture, [outline], True, ink, thickness)
        cv2.circle(picture, (x, y), 11, color, cv2.FILLED, cv2.LINE_AA)
        cv2.putText(
            picture, str(number), (x - 5 * len(str(number)), y + 5), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255)
        )
    return picture


def thumbnail(pixels: Pixels, side_px: int) -> bytes:
    height, width = pixels.shape[:2]
    scale = min(1, side_px / max(width, height))
    return jpeg(resample(pixels, max(1, round(width * scale)), max(1, round(height * scale))), 80)


def png(pixels: Pixels) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def jpeg(pixels: Pixels, quality: int = 92) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[
        1
    ].tobytes()
