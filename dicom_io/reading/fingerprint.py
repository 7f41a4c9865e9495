"""What tells a copy of an instance from a rescan of the same size."""

import json
import zlib
from dataclasses import asdict, dataclass
from functools import lru_cache

import numpy as np
from pydicom import Dataset

from dicom_io.header import Instance, count, item, numbers, parse_header, text, values
from dicom_io.reading.coverage import frame_positions
from dicom_io.reading.frames import Frames
from dicom_io.reading.stamps import stamp_in
from pipeline.errors import HistogateError

CHUNK_BYTES = 2**20
MARK_COUNT = 16


@dataclass(frozen=True)
class Fingerprint:
    acquired_at: str
    container_id: str
    # Its depth and optical paths.
    plane: str
    # Checksums can be compared only where this is equal: the same frames in the same encoding.
    layout: str
    checksum: int
    # A sample of a sparse piece's tile positions. Pieces that share a mark overlap.
    marks: list[int]

    def as_text(self) -> str:
        return json.dumps(asdict(self))


def fingerprint_of(instance: Instance) -> Fingerprint | None:
    """None if the file is gone or damaged, and nothing was kept of it."""
    if instance.fingerprint:
        return Fingerprint(**json.loads(instance.fingerprint))
    try:
        return _read(instance, instance.path.stat().st_mtime_ns)
    except (OSError, HistogateError):
        return None


@lru_cache(maxsize=1024)
def _read(instance: Instance, _modified_ns: int) -> Fingerprint:
    checksum = 0
    with instance.path.open("rb") as file:
        header = parse_header(file)
        while chunk := file.read(CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    plane, marks = _plane(header), []
    is_piece = not instance.full_frame_count and instance.concatenation_uid is None
    if is_piece and (positions := frame_positions(Frames(instance.path))):
        # The lowest hashes pick the same tiles from any two pieces that mostly overlap.
        places = np.unique(positions.rows.astype(np.int64) * 2**32 + positions.columns)
        marks = sorted(zlib.crc32(str(place).encode()) for place in places.tolist())[:MARK_COUNT]
        plane += f" {min(positions.z_offsets.tolist())!r} {min(positions.optical_paths.tolist())!r}"
    layout = (
        f"{text(header.file_meta, 'TransferSyntaxUID')} {instance.frame_offset} {instance.frame_count} {sum(marks)}"
    )
    stamp = stamp_in(header)
    return Fingerprint(stamp.acquired_at, stamp.container_id, plane, layout, checksum, marks)


def stated_depth_um(header: Dataset) -> float | None:
    places = (
        item(header, "SharedFunctionalGroupsSequence", "PlanePositionSlideSequence"),
        item(header, "TotalPixelMatrixOriginSequence"),
    )
    return next((depth for place in places for depth in numbers(place, "ZOffsetInSlideCoordinateSystem")), None)


def _plane(header: Dataset) -> str:
    number = count(header, "InstanceNumber") if count(header, "TotalPixelMatrixFocalPlanes") > 1 else 0
    paths = [text(path, "OpticalPathIdentifier") for path in values(header, "OpticalPathSequence")]
    return f"{stated_depth_um(header)} {number} {paths}"
