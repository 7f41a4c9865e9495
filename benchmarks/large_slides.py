"""Memory, scaling and opening time on very large slides."""

import json
import struct
import tempfile
from pathlib import Path

import numpy as np
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

from benchmarks.common import bach_rows, line, mosaic, print_hardware, run_measured, timed_s
from dicom_io.product import encode
from dicom_io.writing.images import PIXEL_DATA_START, TILE_PX, Subject, encode_jpeg, level_header, write_frames
from pipeline.slides.protocol import Box, PixelSize
from pipeline.synthetic.collage import Collage
from tests.support.service import HISTOGATE
from tests.support.slides import item, open_slide, position


def write_huge(folder, tissue, downsamples, side_px=100_000):
    """The tissue lies in the middle of a square of glass. Glass tiles are all the same, so writing is quick."""
    folder.mkdir()
    offset = ((side_px - tissue.width_px) // 2, (side_px - tissue.height_px) // 2)
    slide = Collage(tissue.pictures, tissue.layout, side_px, side_px, tissue.pixel_size, offset)
    glass = encode_jpeg(slide.read(Box(0, 0, TILE_PX, TILE_PX), TILE_PX, TILE_PX).pixels)

    def frames(step):
        for y, x in np.ndindex(-(-side_px // step), -(-side_px // step)):
            near = all(
                at - step <= edge <= at + size
                for edge, at, size in zip(
                    (x * step, y * step), offset, (tissue.width_px, tissue.height_px), strict=True
                )
            )
            yield (
                encode_jpeg(slide.read(Box(x * step, y * step, step, step), TILE_PX, TILE_PX).pixels) if near else glass
            )

    for downsample in downsamples:
        write_frames(
            folder / f"{downsample}.dcm",
            level_header(slide, Subject(study_uid="1.2"), "1.2.3", downsample),
            frames(TILE_PX * downsample),
        )
    return folder


def write_many_frames(path, *, table, positions, columns=450, rows=400):
    slide = Collage(
        [np.zeros((1, 1, 3), np.uint8)], np.zeros((0, 0), int), columns * TILE_PX, rows * TILE_PX, PixelSize(0.25, 0.25)
    )
    header, frame, count = (
        level_header(slide, Subject(), "1.2.3", 1),
        encode_jpeg(np.full((TILE_PX, TILE_PX, 3), 240, np.uint8)),
        columns * rows,
    )
    frame += b"\0" * (len(frame) % 2)
    groups = b""
    if positions:
        header.DimensionOrganizationType = "TILED_SPARSE"
        # Undefined lengths, the slowest kind to read.
        one = item(PerFrameFunctionalGroupsSequence=[position(0x11111111, 0x22222222)])
        for element in one.iterall():
            if element.VR == "SQ":
                element.is_undefined_length = element.value[0].is_undefined_length_sequence_item = True
        buffer = DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, False
        write_dataset(buffer, one)
        start, entry, end = buffer.getvalue()[:12], buffer.getvalue()[12:-8], buffer.getvalue()[-8:]
        places = (
            (struct.pack("<i", x * TILE_PX + 1), struct.pack("<i", y * TILE_PX + 1))
            for y, x in np.ndindex(rows, columns)
        )
        groups = start + b"".join(entry.replace(b"\x11" * 4, x).replace(b"\x22" * 4, y) for x, y in places) + end
    write_frames(path, header, [frame] * count)
    offsets = (np.arange(count) * (len(frame) + 8)).astype("<u4").tobytes() if table else b""
    pixels = path.read_bytes().partition(PIXEL_DATA_START)[2]
    path.write_bytes(
        encode(header) + groups + PIXEL_DATA_START[:-4] + struct.pack("<I", len(offsets)) + offsets + pixels
    )
    return path


def main():
    print_hardware()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        line("180,000 frames", "Seconds to the first tile")
        for table, positions in ((True, False), (False, False), (True, True), (False, True)):
            path = write_many_frames(folder / "frames.dcm", table=table, positions=positions)
            seconds = timed_s(lambda path=path: open_slide(path).read(Box(100_000, 100_000, 256, 256), 256, 256))
            line(
                f"{'with' if table else 'no'} offset table, {'per-frame positions' if positions else 'TILED_FULL'}",
                seconds,
            )
        line("100,000 × 100,000 px at 0.25 µm", "Tissue, mm²", "Seconds", "Peak MB")
        for area_mm2, downsamples in ((10, (1, 4, 16)), (100, (1, 4, 16)), (10, (1,))):
            tissue, _ = mosaic(bach_rows()[::40], area_mm2, 0, mpp=0.25)
            slide = write_huge(folder / f"{area_mm2}-{len(downsamples)}", tissue, downsamples)
            seconds, peak_mb, output = run_measured(HISTOGATE, "analyze", slide, "--json", "--out", folder / "out")
            line(
                "pyramid" if len(downsamples) > 1 else "one level only",
                json.loads(output)["tissue_mm2"],
                seconds,
                peak_mb,
            )


if __name__ == "__main__":
    main()
