"""Leica's SCN: a TIFF file whose XML description places one or more scan areas on the glass slide."""

from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

from tifffile import TiffFile

from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides import reasons
from pipeline.slides.pixel_sizes import from_lengths
from pipeline.slides.pixels import StillImage
from pipeline.slides.vendors.openslide_levels import open_with_openslide
from pipeline.slides.vendors.pyramid import TiledSlide
from pipeline.slides.vendors.tiff import open_layout
from pipeline.slides.vendors.tiff_layouts import Layout


def open_scn(path: Path, tiff: TiffFile, mpp: float | None) -> StillImage | TiledSlide:
    collection = next(fromstring(tiff.pages.first.description).iterfind("{*}collection"))
    scanned = [image for image in collection.iterfind("{*}image") if not _is_macro(image, collection)]
    areas = [image for image in scanned if image.findtext(".//{*}illuminationSource") == "brightfield"]
    if not areas:
        raise NotAnalyzableError(reasons.FLUORESCENCE if scanned else "The file holds only the macro image.")
    stored = areas[0].findall("{*}pixels/{*}dimension")
    if max(int(entry.attrib["ifd"]) for entry in collection.iterfind(".//{*}dimension")) >= len(tiff.pages):
        raise UnreadableError(reasons.CUT_SHORT)
    notes = reasons.one_plane(len({entry.get("z", "0") for entry in stored}))
    if len(areas) < len(scanned):
        notes.append("The file's fluorescence images were skipped.")
    pages = [tiff.pages[int(entry.attrib["ifd"])].aspage() for entry in stored if entry.get("z", "0") == "0"]
    pages.sort(key=lambda page: -page.imagewidth)
    view_nm = _view_nm(areas[0])
    size = from_lengths(
        int(view_nm["sizeX"]) / 1000 / pages[0].imagewidth, int(view_nm["sizeY"]) / 1000 / pages[0].imagelength
    )
    if len(areas) > 1:
        return open_with_openslide(path, mpp, size, notes)
    return open_layout(path, Layout(pages, size, is_from_scanner=True, notes=notes), mpp)


def _view_nm(image: Element) -> dict[str, str]:
    return next(image.iterfind("{*}view")).attrib


def _is_macro(image: Element, collection: Element) -> bool:
    return all(_view_nm(image)[side] == collection.get(side) for side in ("sizeX", "sizeY"))
