"""When a level is complete, which plane is read, and whose level it is."""

from dataclasses import replace
from pathlib import Path

import pytest

from dicom_io.header import describe
from dicom_io.reading.scans import Scan, gather
from dicom_io.writing.images import level_header
from tests.support.slides import SMALL, SUBJECT, Level, difference, open_slide, pixels_of, position
from worker.intake.files.inputs import find_inputs

TRUTH = pixels_of(SMALL)
# Made long before the levels that tests add, so a time would tell them apart.
RAW = Level(encoding="explicit", AcquisitionDateTime="")
BLACK = [bytes(len(RAW.frames[0]))] * 20


def scan_of(folder, *levels):
    (found,) = find_inputs([level.save(folder) for level in levels])
    return found.scan


def plane(z_um, frames, stated_planes=3):
    level = RAW.copy(TotalPixelMatrixFocalPlanes=stated_planes)
    level.header.TotalPixelMatrixOriginSequence[0].ZOffsetInSlideCoordinateSystem = z_um
    level.frames = frames
    return level


@pytest.mark.parametrize("stated_planes", [1, 3])
def test_of_one_instance_for_each_plane_the_middle_one_is_read(tmp_path, stated_planes):
    planes = [plane(z, frames, stated_planes) for z, frames in ((10, BLACK), (-2, BLACK), (2, RAW.frames))]
    assert scan_of(tmp_path, *planes).why_incomplete(2) is None
    slide = open_slide(tmp_path)
    assert difference(pixels_of(slide), TRUTH) == 0
    assert slide.condition.missing is None
    assert slide.condition.notes == ["One of 3 focal planes was analyzed; the others were skipped."]


def test_further_planes_are_awaited_but_one_is_enough(tmp_path):
    scan = scan_of(tmp_path, plane(0, RAW.frames))
    assert "1 of its 3 focal planes" in scan.why_incomplete(2)
    assert scan.missing(2) is None
    assert difference(pixels_of(open_slide(tmp_path)), TRUTH) == 0


def test_a_complete_plane_is_read_where_the_middle_one_is_lost(tmp_path):
    first, _, last = plane(0, RAW.frames + BLACK + BLACK).split(3)
    assert difference(pixels_of(open_slide(first.save(tmp_path), last.save(tmp_path))), TRUTH) == 0


@pytest.mark.parametrize("concatenated", [True, False])
def test_parts_that_state_no_total_are_complete_when_every_tile_is_there(tmp_path, concatenated):
    pieces = [RAW.positioned(range(12)), RAW.positioned(range(12, 20))]
    parts = RAW.positioned(range(20)).split(2, state_total=False) if concatenated else pieces
    assert scan_of(tmp_path, *parts).why_incomplete(2) is None


@pytest.mark.parametrize("concatenated", [True, False])
def test_a_lost_last_part_is_missing_for_completion_and_for_the_reader_alike(tmp_path, concatenated):
    pieces = [RAW.positioned(range(7)), RAW.positioned(range(7, 14))]
    parts = RAW.positioned(range(20)).split(3, state_total=False)[:2] if concatenated else pieces
    scan, slide = scan_of(tmp_path, *parts), open_slide(tmp_path)
    pixels_of(slide)
    assert "has gaps" in scan.missing(2)
    assert slide.condition.missing == scan.missing(2)


def test_frames_of_further_planes_do_not_count_as_further_tiles(tmp_path):
    level = RAW.positioned(range(20))
    level.frames, level.groups = BLACK * 2, [position(*place, z) for place in RAW.places for z in (0, 1)]
    assert "has gaps" in scan_of(tmp_path, level.split(2, state_total=False)[0]).missing(2)


def test_gaps_in_one_instance_are_awaited_and_then_glass(tmp_path):
    scan = scan_of(tmp_path, RAW.positioned(range(12)), RAW.positioned(range(12)))
    assert "unless further instances fill them" in scan.why_incomplete(2)
    assert scan.missing(2) is None


def test_gaps_are_meant_where_all_stated_parts_are_there(tmp_path):
    assert scan_of(tmp_path, *RAW.positioned(range(12)).split(2)).why_incomplete(2) is None


def test_a_level_with_every_tile_is_read_rather_than_a_cheaper_one_with_gaps(tmp_path):
    scan_of(tmp_path, RAW, Level(downsample=2).positioned([0]))
    assert difference(pixels_of(open_slide(tmp_path), 2), pixels_of(SMALL, 2)) < 1


def level(name, width_px, height_px, mpp):
    described = describe(level_header(SMALL, SUBJECT, "1.2.3", 1), Path(name))
    return replace(described, width_px=width_px, height_px=height_px, mpp=mpp, full_frame_count=1)


def pyramid(name, width_px, height_px, downsamples=(1, 4, 16)):
    return [level(f"{name}{d}", -(-width_px // d), -(-height_px // d), 0.25 * d) for d in downsamples]


def names(scan):
    return [str(level.first.path) for level in scan.levels]


@pytest.mark.parametrize("more_px", [(16, 0), (-16, 0), (0, 16), (1, 0), (40, 30), (400, 300)])
@pytest.mark.parametrize("size_px", [(2600, 1800), (2048, 1536), (80001, 60003)])
def test_levels_never_cross_between_scans_of_almost_one_size(size_px, more_px):
    other_px = (size_px[0] + more_px[0], size_px[1] + more_px[1])
    scans = gather(pyramid("a", *size_px) + pyramid("b", *other_px))
    assert sorted({name[0] for name in names(scan)} == {letter} for scan in scans for letter in "ab") == [0, 0, 1, 1]


def test_levels_that_fit_one_scan_only_stay_in_use():
    scans = gather(pyramid("a", 2600, 1800, (1, 4)) + pyramid("b", 2616, 1800, (1, 4)))
    assert sorted(map(names, scans)) == [["a1", "a4"], ["b1", "b4"]]


@pytest.mark.parametrize("downsamples", [(4,), (1,), (1, 4), (2, 4)])
def test_a_job_reads_nothing_of_a_rescan_that_is_not_yet_sorted_out(downsamples):
    assert names(Scan(pyramid("a", 2600, 1800, (1, 8)) + pyramid("b", 2616, 1800, downsamples))) in (
        ["a1", "a8"],
        ["a1"],
    )


@pytest.mark.parametrize(
    "levels",
    [
        [(45056, 35840, 0.25), (22528, 17920, 0.5), (11264, 9216, 1), (5632, 4608, 2), (1536, 1536, 8)],
        [(47807, 47007, 0.499), (11951, 11751, 2.0), (2987, 2937, 7.98)],
        [(47807, 47007, 0.25), (24579, 24168, 0.486), (12290, 12084, 0.972)],
        [(2220, 2967, None), (1110, 1484, None), (278, 371, None)],
    ],
    ids=["padded", "three digits", "odd ratios", "no spacing"],
)
def test_the_levels_of_one_scan_stay_together(levels):
    (scan,) = gather(level(str(size), *size) for size in levels)
    assert len(scan.levels) == len(levels)
