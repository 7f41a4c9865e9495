"""Which pages of a TIFF file are the slide, and how large their pixels are, as each kind of writer says it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries

from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides import reasons
from pipeline.slides.pixel_sizes import UM_PER_INCH, UM_PER_UNIT, from_lengths, from_resolution, number
from pipeline.slides.protocol import PixelSize
from pipeline.slides.vendors.tiff_checks import all_pages

NOT_TISSUE = re.compile(r"(slide )?(label|macro|overview|thumbnail)( mask)?([ _]?image)?", re.IGNORECASE)
UM_PER_TIFF_UNIT: dict[int, float] = {
    RESUNIT.INCH: UM_PER_INCH,
    RESUNIT.CENTIMETER: 1e4,
    RESUNIT.MILLIMETER: 1e3,
    RESUNIT.MICROMETER: 1,
}


@dataclass(frozen=True)
class Layout:
    # The full-size page first.
    pages: Sequence[TiffPage]
    pixel_size: PixelSize | None
    is_from_scanner: bool = False
    notes: Sequence[str] = ()
    # Where the sizes of the pages do not give them.
    downsamples: Sequence[float] | None = None
    # Pages that are taken for a level or a focal plane, but might show other tissue.
    doubtful: Sequence[TiffPage] = ()
    size_is_dots_per_inch: bool = False
    # Of every focal plane and size, where there are several planes.
    planes: Sequence[TiffPage] = ()


def layout_of(tiff: TiffFile) -> Layout:
    first = tiff.pages.first
    # Editors keep the description when they crop a picture, or save one page of it.
    if tiff.is_ome and (len(tiff.pages) > 1 or first.subifds or _ome_describes(tiff, first)):
        return _ome(tiff)
    if first.description.startswith("Aperio") and first.is_tiled:
        return _aperio(tiff)
    if first.software.startswith("Philips") and "<DataObject" in first.description:
        return _philips(tiff)
    return _plain(tiff)


def downsample(base: TiffPage, page: TiffPage) -> float:
    """Sizes are rounded, which would shift the far edge by several pixels if a whole factor were not restored."""
    sides = [(base.imagewidth, page.imagewidth), (base.imagelength, page.imagelength)]
    ratio: float = max(sides)[0] / max(sides)[1]
    factors = (2 ** round(math.log2(ratio)), round(ratio))
    return next((factor for factor in factors if all(abs(big / factor - small) <= 1 for big, small in sides)), ratio)


def resolution_size(page: TiffPage) -> PixelSize | None:
    return from_resolution(page.resolution, UM_PER_TIFF_UNIT.get(page.resolutionunit, 0))


def _aperio(tiff: TiffFile) -> Layout:
    """The thumbnail, the label and the macro image are stored in strips. Focal planes repeat each size."""
    base, *rest = (page for page in all_pages(tiff) if page.is_tiled and not _says_it_is_no_tissue(page))
    levels = [page for page in rest if page.imagewidth < base.imagewidth and _is_level_of(base, page)]
    planes = [page for page in rest if page.shape == base.shape]
    notes = reasons.one_plane(1 + len(planes))
    if misfits := len(rest) - len(levels) - len(planes):
        notes.append(f"{misfits} smaller levels do not span the same area as the full-size one, and were not read.")
    size = _aperio_size(base) or resolution_size(base)
    pages = _one_of_each_size([base, *levels])
    return Layout(pages, size, is_from_scanner=True, notes=notes, doubtful=planes, planes=[*planes, *levels])


def _aperio_size(page: TiffPage) -> PixelSize | None:
    stated = re.match(r"Aperio.*?\|\s*MPP\s*=\s*([^|;\s]+)", page.description, re.DOTALL)
    return from_lengths(number(stated[1]), number(stated[1])) if stated else None


def _philips(tiff: TiffFile) -> Layout:
    """Pages are padded to whole tiles, so only the stated spacings give the scale of each."""
    images = ElementTree.fromstring(tiff.pages.first.description).iterfind(".//*[@ObjectType='DPScannedImage']")
    image, *others = (entry for entry in images if entry.findtext("*[@Name='PIM_DP_IMAGE_TYPE']") == "WSI")
    if others:
        raise UnreadableError(reasons.several_images(1 + len(others), "scan areas"))
    sizes = [_philips_size(level) for level in image.iterfind(".//*[@ObjectType='PixelDataRepresentation']")]
    tiled = [page for page in all_pages(tiff) if page.is_tiled]
    if len(tiled) < len(sizes):
        raise UnreadableError(reasons.CUT_SHORT)
    downsamples = [round(size.x_um / sizes[0].x_um) for size in sizes]
    # The levels' spacings are nominal, and the scanner's is exact unless the slide was exported at a smaller scale.
    exact = _philips_size(image)
    size = exact if math.isclose(exact.x_um, sizes[0].x_um, rel_tol=0.2) else sizes[0]
    return Layout(tiled[: len(sizes)], size, is_from_scanner=True, downsamples=downsamples)


def _philips_size(holder: ElementTree.Element) -> PixelSize:
    spacing_mm = holder.findtext("*[@Name='DICOM_PIXEL_SPACING']") or "0 0"
    y_um, x_um = (1000 * number(word.strip('"')) for word in spacing_mm.split())
    return PixelSize(x_um, y_um)


def _ome_describes(tiff: TiffFile, page: TiffPage) -> bool:
    stated = ElementTree.fromstring(tiff.ome_metadata or "").iterfind("{*}Image/{*}Pixels")
    sizes_px = [(number(pixels.get("SizeX")), number(pixels.get("SizeY"))) for pixels in stated]
    return (page.imagewidth, page.imagelength) in sizes_px


def _ome(tiff: TiffFile) -> Layout:
    images = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image")
    if len(images) != len(tiff.series) or any(series.kind != "ome" for series in tiff.series):
        raise UnreadableError("The OME description does not fit the file's pages. It may be one file of several.")
    both = list(zip(images, tiff.series, strict=True))
    tissue = [(image, series) for image, series in both if not NOT_TISSUE.fullmatch(image.get("Name", ""))] or both
    if len(tissue) > 1:
        raise UnreadableError(reasons.several_images(len(tissue), "images or scan areas"))
    image, series = tissue[0]
    if series.keyframe.samplesperpixel < 3:
        raise NotAnalyzableError(reasons.GRAY)
    planes = series.sizes.get("depth", 1)
    if len(series) > planes:
        raise UnreadableError(reasons.several_images(len(series) // planes, "channels or time points"))
    if len(tiff.pages) > sum(len(level) for other in tiff.series for level in other.levels):
        # Pages that the description leaves out are levels, or else further images.
        layout = _plain(tiff)
        pages, doubtful, stack = layout.pages, layout.doubtful, []
    else:
        pages = [_plane(level, planes // 2) for level in series.levels]
        doubtful = [_plane(series, index) for index in range(planes) if index != planes // 2]
        stack = [_plane(level, index) for level in series.levels for index in range(planes)]
    stated = next(image.iterfind("{*}Pixels")).attrib
    x_um, y_um = (
        number(stated.get(f"PhysicalSize{axis}"))
        * UM_PER_UNIT.get(stated.get(f"PhysicalSize{axis}Unit", "µm").lower(), 0)
        for axis in "XY"
    )
    size = from_lengths(x_um, y_um or x_um) or resolution_size(pages[0])
    return Layout(pages, size, notes=reasons.one_plane(planes), doubtful=doubtful, planes=stack)


def _plane(level: TiffPageSeries, index: int) -> TiffPage:
    if (page := level[index]) is None:
        raise UnreadableError("A plane that the OME description names is missing. It may be in another file.")
    return page.aspage()


def _plain(tiff: TiffFile) -> Layout:
    pages = [page for page in all_pages(tiff) if not page.is_mask]
    pages = [page for page in pages if not _says_it_is_no_tissue(page)] or pages
    base = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    if all(page.samplesperpixel < 3 and page.colormap is None for page in pages):
        raise NotAnalyzableError(reasons.GRAY)
    rest = [page for page in pages if page is not base]
    smaller = [page for page in rest if page.imagewidth < base.imagewidth and _is_level_of(base, page)]
    others = [page for page in rest if page not in smaller and not (page.is_reduced and page.size < base.size)]
    imagej = tiff.imagej_metadata or {}
    if (count := max(1 + len(others), imagej.get("images", 1))) > 1:
        raise UnreadableError(reasons.several_images(count, "pages"))
    # Cameras add one thumbnail, in strips.
    levels = [page for page in smaller if page.is_tiled or (len(smaller) > 1 and not base.is_tiled)]
    size = from_resolution(base.resolution, UM_PER_UNIT.get(str(imagej.get("unit")).lower(), 0))
    # A resized export keeps Aperio's description, with the pixel size of the original.
    if f"{base.imagewidth}x{base.imagelength}" in base.description and "->" not in base.description:
        size = size or _aperio_size(base)
    return Layout(
        _one_of_each_size([base, *levels]),
        size or resolution_size(base),
        doubtful=[page for page in smaller if not (page.is_reduced or page.is_subifd)],
        size_is_dots_per_inch=not (size or levels or base.is_tiled) and base.resolutionunit == RESUNIT.INCH,
    )


def _says_it_is_no_tissue(page: TiffPage) -> bool:
    perkin_elmer = re.search(r"<ImageType>(\w+)</ImageType>", page.description)
    names = [page.description, page.tags.valueof("PageName", ""), perkin_elmer[1] if perkin_elmer else ""]
    return any(NOT_TISSUE.fullmatch(name.strip()) for name in names)


def _is_level_of(base: TiffPage, page: TiffPage) -> bool:
    """Whether both have one shape, but for the rounding of their sizes."""
    scales = np.array([page.imagewidth / base.imagewidth, page.imagelength / base.imagelength])
    rounding = 2 / base.imagewidth + 2 / base.imagelength
    return page.samplesperpixel == base.samplesperpixel and bool(np.ptp(scales) <= rounding)


def _one_of_each_size(pages: Sequence[TiffPage]) -> list[TiffPage]:
    first_of_width = {page.imagewidth: page for page in reversed(pages)}
    return [first_of_width[width_px] for width_px in sorted(first_of_width, reverse=True)]
