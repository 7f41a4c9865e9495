"""Turns a slide file or still image that is not DICOM into DICOM files."""

from concurrent.futures import Executor, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from pydicom.uid import generate_uid

from dicom_io.product import encode
from dicom_io.writing.images import Stamp, Subject, wrap_still
from dicom_io.writing.pyramid import write_pyramid
from pipeline.errors import UnreadableError
from pipeline.slides.files import open_file
from pipeline.slides.glass_picture import HasGlassPicture, Unscanned
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import Slide
from pipeline.slides.scale import size_problem
from pipeline.slides.scanner import scanner_of_file
from pipeline.slides.vendors.pyramid import as_tiled
from pipeline.tissue.survey import survey
from pipeline.tissue.unscanned import find_unscanned

# Encoding shares the machine with analysis, and more threads than this mostly wait for each other.
ENCODING_THREADS = 4


def to_dicom(
    path: Path, subject: Subject, folder: Path, mpp: float | None = None, uid_seed: str | None = None
) -> list[Path]:
    """Returns the files in the order in which to send them. `folder` must be this file's alone.

    `mpp` serves where the file states no pixel size. The same `uid_seed` and `subject` give the same bytes, as long
    as the file and its modification time, which is taken for the time of the scan, stay the same.
    """
    slide = open_file(path, mpp)
    stamp = Stamp(uid_seed or generate_uid(), datetime.fromtimestamp(path.stat().st_mtime, UTC), scanner_of_file(path))
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(slide, StillImage) and not slide.is_whole_slide:
        (still := folder / "image.dcm").write_bytes(encode(wrap_still(slide, subject, stamp)))
        return [still]
    if slide.pixel_size is None:
        raise UnreadableError("The slide does not state its pixel size, which DICOM requires. Give it with --mpp.")
    with ThreadPoolExecutor(ENCODING_THREADS) as pool:
        return write_pyramid(as_tiled(slide), subject, stamp, folder, pool, _unscanned(slide, pool))


def _unscanned(slide: Slide, pool: Executor) -> Unscanned | None:
    """The macro image may show the label, so it is measured here and left behind."""
    if size_problem(slide) or not (isinstance(slide, HasGlassPicture) and slide.glass_picture()):
        return None
    return find_unscanned(slide, survey(slide, None, pool, lambda: None))
