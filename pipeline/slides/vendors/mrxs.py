"""3DHISTECH's MRXS: a thumbnail, with the slide in a folder of the same name. OpenSlide reads it, if all is there."""

import configparser
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipeline.arrays import Integers
from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides import reasons
from pipeline.slides.vendors.openslide_levels import open_with_openslide
from pipeline.slides.vendors.pyramid import TiledSlide
from pipeline.slides.vendors.tiff_tiles import read_ranges

INDEX_VERSION = "01.02"
INCOMPLETE = (
    "The folder beside the MRXS file is missing, incomplete or cut short. It may still be being written; "
    "otherwise copy it again, under the file's name."
)


def open_mrxs(path: Path, mpp: float | None) -> TiledSlide:
    if path.suffix != ".mrxs":
        raise UnreadableError("OpenSlide reads this format only if the name ends in .mrxs, in small letters.")
    folder, settings = path.with_suffix(""), configparser.ConfigParser(strict=False, interpolation=None)
    try:
        settings.read_string((folder / "Slidedat.ini").read_text("utf-8-sig", errors="replace"))
        if "FLUORESCENCE" in settings["GENERAL"].get("SLIDE_TYPE", ""):
            raise NotAnalyzableError(reasons.FLUORESCENCE)
        _check_complete(folder, settings)
        plane_count = _plane_count(settings["HIERARCHICAL"])
    except (FileNotFoundError, NotADirectoryError, configparser.Error, LookupError, ValueError, struct.error) as error:
        raise UnreadableError(INCOMPLETE) from error
    return open_with_openslide(path, mpp, notes=reasons.one_plane(plane_count))


def _plane_count(layers: configparser.SectionProxy) -> int:
    focus = (n for n in range(int(layers["HIER_COUNT"])) if layers[f"HIER_{n}_NAME"] == "Microscope focus level")
    return max((int(layers[f"HIER_{number}_COUNT"]) for number in focus), default=1)


def _check_complete(folder: Path, settings: configparser.ConfigParser) -> None:
    """OpenSlide would notice tile by tile. A copy in progress ends early, or in zeros."""
    index = (folder / settings["HIERARCHICAL"]["INDEXFILE"]).read_bytes()
    root = len(INDEX_VERSION) + len(settings["GENERAL"]["SLIDE_ID"])
    tiles = np.concatenate(list(_index_pages(index, root, int(settings["HIERARCHICAL"]["HIER_0_COUNT"]))))
    for number in np.unique(tiles[:, 3]):
        offset, length = max(tiles[tiles[:, 3] == number, 1:3].tolist())
        (last,) = read_ranges(folder / settings["DATAFILE"][f"FILE_{number}"], [(offset, length)], 2**26)
        if len(last) < length or not any(last):
            raise UnreadableError(INCOMPLETE)


def _index_pages(index: bytes, root: int, level_count: int) -> Iterator[Integers]:
    """Each level has a linked list of pages, whose rows are a tile's number, offset, length and data file."""
    (levels_at,), seen = struct.unpack_from("<I", index, root), set()
    for page_at in struct.unpack_from(f"<{level_count}I", index, levels_at):
        while page_at and page_at not in seen:
            seen.add(page_at)
            count, next_at = struct.unpack_from("<II", index, page_at)
            yield np.frombuffer(index, "<u4", 4 * count, page_at + 8).reshape(-1, 4)
            page_at = next_at
