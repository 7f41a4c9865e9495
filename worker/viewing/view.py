"""All that a viewer needs to draw one scan: its tiles or what was kept of them, and what lies over them."""

from dataclasses import dataclass

from sqlalchemy import Connection

from pipeline.errors import HistogateError
from pipeline.slides.codestreams import inspect_jpeg
from pipeline.slides.protocol import Box
from pipeline.slides.scale import size_problem
from worker.analysis.crops import region_crop_box, region_crop_name
from worker.operating.details import Details
from worker.results.files import load_file
from worker.storage.file_names import HEAT_MAP_PICTURE, OVERVIEW, TINT
from worker.viewing.marks import Mark, mark_of
from worker.viewing.open_scans import OpenScans


@dataclass(frozen=True)
class Tiling:
    # Names the scan's files as they are now. Tiles and drawn labels are asked for under it.
    pixels: str
    width_px: int
    height_px: int
    tile_px: int
    max_halvings: int
    # Of a pixel's width. None if it is unknown or cannot be true.
    mpp: float | None


@dataclass(frozen=True)
class Crop:
    url: str
    box: Box


@dataclass(frozen=True)
class Overlay:
    """What the current result adds, in pixels of the image that it was made from."""

    width_px: int
    height_px: int
    overview: str
    tint: str | None
    # Earlier releases stored only a picture of the tissue with its tint and outlines.
    painted_heat_map: str | None
    marks: list[Mark]
    # These two stand in for the tiles, and are empty while there are any.
    crops: list[Crop]
    mpp: float | None


@dataclass(frozen=True)
class View:
    slide_id: int
    tiling: Tiling | None
    # Why there are no tiles, although the scan was not purged.
    problem: str | None
    overlay: Overlay | None


def open_tiling(open_scans: OpenScans, slide_id: int) -> Tiling | str | None:
    """A string says why the scan's files cannot be shown."""
    if (pixels := open_scans.pixels_key(slide_id)) is None:
        return None
    try:
        with open_scans.open(slide_id, pixels) as scan:
            slide = scan.slide
            mpp = slide.pixel_size.x_um if slide.pixel_size and not size_problem(slide) else None
            return Tiling(pixels, slide.width_px, slide.height_px, scan.tile_px, scan.max_halvings, mpp)
    except HistogateError as error:
        return str(error)


def build_view(connection: Connection, opened: Tiling | str | None, details: Details) -> View:
    """Open the tiling first. A pick in between then ends the tiles, and never puts old outlines on new pixels."""
    tiling, problem = (None, opened) if isinstance(opened, str) else (opened, None)
    if not (details.result_id and details.width_px and details.height_px) or (tiling and details.is_replaced):
        return View(details.id, tiling, problem, None)
    files, size_px = f"/api/files/{details.result_id}/", (details.width_px, details.height_px)
    marks, is_scored = list(map(mark_of, details.regions)), details.malignancy is not None
    crops = [
        Crop(files + field.artifact, Box(field.x_px, field.y_px, field.width_px, field.height_px))
        for field in details.fields
    ] + [
        Crop(files + region_crop_name(mark.rank), region_crop_box(mark.hot_spot_px, *size_px))
        for mark in marks
        if mark.hot_spot_px and region_crop_name(mark.rank) in details.files
    ]
    overlay = Overlay(
        *size_px,
        overview=files + OVERVIEW,
        tint=files + TINT if is_scored and TINT in details.files else None,
        painted_heat_map=files + HEAT_MAP_PICTURE if is_scored and TINT not in details.files else None,
        marks=marks,
        crops=[] if tiling else crops,
        mpp=None if tiling else _analyzed_mpp(connection, details),
    )
    return View(details.id, tiling, problem, overlay)


def _analyzed_mpp(connection: Connection, details: Details) -> float | None:
    """From a kept field, whose scale includes any correction by a rule."""
    if (field := next((field for field in details.fields if field.artifact in details.files), None)) is None:
        return None
    picture = inspect_jpeg(load_file(connection, field.result_id, field.artifact)[1])
    return field.mpp * picture.width_px / field.width_px
