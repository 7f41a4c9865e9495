"""Turns a slide file or still image that is not DICOM into DICOM files."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from pydicom.uid import generate_uid

from dicom_io.product import encode
from dicom_io.writing.images import Stamp, Subject, wrap_still
from dicom_io.writing.pyramid import write_pyramid
from pipeline.errors import UnreadableError
from pipeline.slides.files import open_file
from pipeline.slides.pixels import StillImage
from pipeline.slides.scanner import scanner_of_file
from pipeline.slides.vendors.pyramid import as_tiled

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
        return write_pyramid(as_tiled(slide), subject, stamp, folder, pool)
