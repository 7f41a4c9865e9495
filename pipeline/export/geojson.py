"""Findings as QuPath imports them: in pixels of the full-size image, from its top left corner."""

import json
from collections.abc import Sequence

import numpy as np

from pipeline.export.pictures import outline_color
from pipeline.findings import Findings, Point, Region


def geojson(findings: Findings) -> bytes:
    """The regions as annotations, and then each scored patch as a tile."""
    caveat = " (unvalidated)" if findings.is_whole_slide and not findings.validated else ""
    regions = [_annotation(region, f"Region {rank}{caveat}") for rank, region in enumerate(findings.regions, 1)]
    scored = findings.patches[np.isfinite(findings.patches["malignancy"])]
    tiles = [
        _feature(
            [(x, y), (x + width, y), (x + width, y + height), (x, y + height)],
            {"objectType": "tile", "measurements": {"malignancy": round(malignancy, 3)}},
        )
        for x, y, width, height, malignancy in scored[["x_px", "y_px", "width_px", "height_px", "malignancy"]].tolist()
    ]
    return json.dumps({"type": "FeatureCollection", "features": regions + tiles}, separators=(",", ":")).encode()


def _annotation(region: Region, name: str) -> dict[str, object]:
    measured = {
        "malignancy": region.malignancy,
        "anomaly_score": region.anomaly_score,
        "area_mm2": region.area_mm2,
        "diameter_mm": region.diameter_mm,
        "hot_spot_x_px": region.hot_spot_px[0],
        "hot_spot_y_px": region.hot_spot_px[1],
    }
    properties = {
        "objectType": "annotation",
        "name": f"{name}: {region.artifact}" if region.artifact else name,
        "classification": {"name": region.kind, "color": outline_color(region.kind, region.artifact)},
        "measurements": {title: number for title, number in measured.items() if number is not None},
    }
    return _feature(region.outline_px, properties)


def _feature(outline_px: Sequence[Point], properties: object) -> dict[str, object]:
    geometry = {"type": "Polygon", "coordinates": [[*outline_px, outline_px[0]]]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}
