"""Opens a TIFF file only if all of it is there. tifffile itself passes over what is missing."""

import logging
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tifffile import TIFF, TiffFile, TiffPage, TiffPages

from pipeline.errors import HistogateError, UnreadableError
from pipeline.overrides import override_attribute
from pipeline.slides import reasons

MAX_PAGES = 1000

# Its messages quote file names and descriptions, which may name the patient.
_quiet_tifffile = override_attribute(logging.getLogger("tifffile"), "disabled", True)


@contextmanager
def whole_tiff(path: Path) -> Iterator[TiffFile]:
    """Whatever goes wrong in parsing, here or in the block, becomes an UnreadableError."""
    try:
        # These modes would rewrite page sizes, or open the other files that an OME-TIFF names.
        with _quiet_tifffile, TiffFile(path, _multifile=False, is_lsm=False, is_scanimage=False) as tiff:
            _check_complete(tiff)
            yield tiff
    except (HistogateError, OSError):
        raise
    except Exception as error:  # tifffile raises a dozen unrelated types on damaged input.
        raise UnreadableError("The file's TIFF structure is damaged or cut short.") from error


def all_pages(tiff: TiffFile) -> list[TiffPage]:
    """The main chain, each page followed by those that hang below it."""
    if len(tiff.pages) > MAX_PAGES:
        raise UnreadableError(reasons.several_images(len(tiff.pages), "pages"))
    pages = []
    for page in (entry.aspage() for entry in tiff.pages):
        if page.subifds and max(page.subifds) >= tiff.filehandle.size:
            raise UnreadableError(reasons.CUT_SHORT)
        pages += [page, *(entry.aspage() for entry in (TiffPages(page) if page.subifds else ()))]
    return pages


def _check_complete(tiff: TiffFile) -> None:
    pages = all_pages(tiff)
    if not pages:
        raise UnreadableError(reasons.CUT_SHORT)
    for page in pages:
        ends = np.add(page.dataoffsets, page.databytecounts) if _has_whole_directory(tiff, page) else None
        if ends is None or not any(page.databytecounts) or ends.max() > tiff.filehandle.size:
            raise UnreadableError(reasons.CUT_SHORT)


def _has_whole_directory(tiff: TiffFile, page: TiffPage) -> bool:
    """Whether the page's tags, their values and the start of the next page lie within the file."""
    file, layout = tiff.filehandle, tiff.tiff
    file.seek(page.offset)
    (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    entries, pointer = file.read(tag_count * layout.tagsize), file.read(layout.offsetsize)
    if len(pointer) < layout.offsetsize:
        return False
    field = "Q" if layout.is_bigtiff else "I"
    for _, kind, count, value_at in struct.iter_unpack(f"{tiff.byteorder}HH{field}{field}", entries):
        value_bytes = count * struct.calcsize(TIFF.DATA_FORMATS.get(kind, "0B"))
        if value_bytes > struct.calcsize(field) and value_at + value_bytes > file.size:
            return False
    return bool(struct.unpack(layout.offsetformat, pointer)[0] + layout.tagnosize + layout.tagsize <= file.size)
