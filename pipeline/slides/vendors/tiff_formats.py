"""Picks the reader for a TIFF file by what it holds. Most scanners' formats are TIFF inside."""

from pathlib import Path

from openslide import OpenSlide

from pipeline.slides import reasons
from pipeline.slides.pixels import StillImage
from pipeline.slides.vendors.ndpi import open_ndpi
from pipeline.slides.vendors.openslide_levels import open_with_openslide
from pipeline.slides.vendors.pyramid import TiledSlide
from pipeline.slides.vendors.scn import open_scn
from pipeline.slides.vendors.tiff import open_layout
from pipeline.slides.vendors.tiff_checks import all_pages, whole_tiff
from pipeline.slides.vendors.tiff_layouts import layout_of

# OpenSlide's names for the formats whose tiles overlap. Ventana's is BIF.
OVERLAPPING = {"ventana", "trestle"}


def open_tiff(path: Path, mpp: float | None) -> StillImage | TiledSlide:
    with whole_tiff(path) as tiff:
        if tiff.is_ndpi:
            return open_ndpi(path, tiff, mpp)
        vendor = OpenSlide.detect_format(path)
        if vendor == "leica":
            return open_scn(path, tiff, mpp)
        if vendor in OVERLAPPING:
            plane_count = max(page.imagedepth for page in all_pages(tiff))
            return open_with_openslide(path, mpp, notes=reasons.one_plane(plane_count))
        return open_layout(path, layout_of(tiff), mpp)
