"""Opens any slide or still image that is not DICOM. Its name makes it a candidate, and its content picks the reader."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import UnreadableError
from pipeline.slides.pixels import StillImage
from pipeline.slides.stills import SUFFIXES, open_image
from pipeline.slides.vendors.pyramid import TiledSlide

SLIDE_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".btf", ".tf2", ".tf8", ".ptif", ".qptiff"}
UNSUPPORTED = {
    ".czi": "Zeiss CZI",
    ".zvi": "Zeiss ZVI",
    ".isyntax": "Philips iSyntax",
    ".i2syntax": "Philips iSyntax",
    ".vsi": "Olympus VSI",
    ".vms": "Hamamatsu VMS",
    ".vmu": "Hamamatsu VMU",
    ".ndpis": "Hamamatsu NDPIS",
    ".svslide": "Sakura SVSLIDE",
    ".kfb": "KFBIO KFB",
    ".sdpc": "Sqray SDPC",
    ".mds": "Motic MDS",
    ".mdsx": "Motic MDSX",
    ".nd2": "Nikon ND2",
    ".lif": "Leica LIF",
    ".jp2": "JPEG 2000",
}
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MRXS_SETTINGS = "Slidedat.ini"
LABEL_NAME = re.compile(r"(.+)[ ._-](label|macro|overview|thumbnail|thumb|preview|map2?)", re.IGNORECASE)
STILL_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")


def is_image_file(path: Path) -> bool:
    """By its name. Slide formats that cannot be read count too, so that each gets its reason."""
    return path.suffix.lower() in {*SUFFIXES, *SLIDE_SUFFIXES, *UNSUPPORTED} or path.name == MRXS_SETTINGS


def companions(path: Path) -> list[Path]:
    """The other files that belong to a slide file, as far as they exist."""
    folder_name = {".mrxs": path.stem, ".vsi": f"_{path.stem}_"}.get(path.suffix.lower())
    return sorted(file for file in (path.parent / folder_name).rglob("*") if file.is_file()) if folder_name else []


def content_files(path: Path) -> list[Path]:
    """Those that hold the slide's pixels, and so identify it. Viewers add notes and settings beside them."""
    return [path, *(file for file in companions(path) if re.fullmatch(r"(?i)[^.].*\.(dat|ets)", file.name))]


def label_images(files: Collection[Path]) -> set[Path]:
    """Those that a scanner wrote beside another of the files, such as `A1_label.jpg` beside `A1.svs`."""
    slides = (file for file in files if file.suffix.lower() in {*SLIDE_SUFFIXES, *UNSUPPORTED, ".tif", ".tiff"})
    known_as = {(file.parent, name) for file in slides for name in (file.name, file.stem, Path(file.stem).stem)}
    names = ((file, LABEL_NAME.fullmatch(file.stem)) for file in files if file.suffix.lower() in SUFFIXES)
    return {file for file, name in names if name and (file.parent, name[1]) in known_as}


def refuse_unfinished(path: Path) -> None:
    """For callers that cannot wait to see whether a file changes. The other formats' readers notice by themselves."""
    with _readable(), path.open("rb") as file:
        if path.suffix.lower() not in UNSUPPORTED and file.read(4) in TIFF_SIGNATURES:
            from pipeline.slides.vendors.unfinished import refuse_unfinished_tiff

            refuse_unfinished_tiff(path)


def open_file(path: Path, mpp: float | None) -> StillImage | TiledSlide:
    """`mpp` serves where the file states no pixel size, or only a camera's dots per inch."""
    if path.name == MRXS_SETTINGS:
        raise UnreadableError("This folder is part of an MRXS slide. Give the .mrxs file that belongs beside it.")
    if kind := UNSUPPORTED.get(path.suffix.lower()):
        raise UnreadableError(
            f"The {kind} format is not supported. Export the slide as DICOM, SVS or pyramidal OME-TIFF."
        )
    with _readable():
        slide = _open_by_content(path, mpp)
    if isinstance(slide, TiledSlide):
        slide.path = path
    return slide


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableError(f"Cannot read the file: {error.strerror}.") from error


def _open_by_content(path: Path, mpp: float | None) -> StillImage | TiledSlide:
    # The libraries are loaded only for the files that need them, which keeps other commands quick to start.
    with path.open("rb") as file:
        start = file.read(8)
    if path.suffix.lower() == ".mrxs":
        from pipeline.slides.vendors.mrxs import open_mrxs

        return open_mrxs(path, mpp)
    if start.startswith(STILL_SIGNATURES):
        return open_image(path, mpp)
    if len(start) < 8 or not any(start):
        raise UnreadableError("The file is empty or cut short. It may still be being written; otherwise copy it again.")
    if not start.startswith(TIFF_SIGNATURES):
        raise UnreadableError("The file is not a readable PNG, JPEG, TIFF or slide file, whatever its name says.")
    from pipeline.slides.vendors.tiff_formats import open_tiff

    return open_tiff(path, mpp)
