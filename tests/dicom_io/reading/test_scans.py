import json
from pathlib import Path

import pytest
from pydicom import Dataset, FileMetaDataset, uid

from dicom_io.header import describe
from dicom_io.reading.scans import gather
from dicom_io.writing.images import level_header
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.slides import SUBJECT

SLIDE = synthetic_slide(0, lesion=False, width_px=16000, height_px=12000, mpp=0.5)


def level(downsample, frame="1.1", shift_mm=0, **attributes):
    header = level_header(SLIDE, SUBJECT, "1.2.3", downsample)
    header.update({"FrameOfReferenceUID": frame, **attributes})
    header.TotalPixelMatrixOriginSequence[0].XOffsetInSlideCoordinateSystem += shift_mm
    return describe(header, Path(f"{frame}+{shift_mm}/{downsample}"))


def shape(scans):
    return sorted([str(level.first.path) for level in scan.levels] for scan in scans)


def test_a_level_twice_under_new_uids_is_one_scan():
    assert shape(gather([level(1), level(4), level(1), level(4)])) == [["1.1+0/1", "1.1+0/4"]]


def test_levels_with_their_own_frames_of_reference_are_one_scan():
    assert shape(gather([level(16, "1.3"), level(1, "1.1"), level(4, "1.2")])) == [["1.1+0/1", "1.2+0/4", "1.3+0/16"]]


def test_a_rescan_is_its_own_scan_in_any_order_of_arrival():
    assert shape(gather([level(1), level(4, "1.2"), level(1, "1.2"), level(4)])) == [
        ["1.1+0/1", "1.1+0/4"],
        ["1.2+0/1", "1.2+0/4"],
    ]


def test_a_rescan_at_another_magnification_is_its_own_scan():
    assert len(gather([level(1), level(4), level(2, "1.2"), level(8, "1.2")])) == 2


def test_a_second_area_of_the_glass_is_its_own_scan():
    scans = gather([level(1), level(4), level(1, shift_mm=12), level(4, shift_mm=12)])
    assert shape(scans) == [["1.1+0/1", "1.1+0/4"], ["1.1+12/1", "1.1+12/4"]]


def test_a_complete_finer_level_beats_an_incomplete_cheaper_one():
    (scan,) = gather([level(1), level(4, NumberOfFrames=3)])
    assert scan.level_for(4) is scan.levels[0]
    assert scan.why_incomplete(2.0) is None


@pytest.mark.parametrize(
    ("instances", "words"),
    [
        ([level(16)], "has 8 µm/px, and the model needs 2"),
        ([level(1, NumberOfFrames=10)], "10 of its 2961 frames"),
        ([level(1, ImageType=["ORIGINAL", "PRIMARY", "LABEL"])], "No brightfield VOLUME image"),
        ([level(1, DimensionOrganizationType="TILED_SPARSE", InConcatenationNumber=1)], "how many parts"),
    ],
)
def test_an_incomplete_scan_says_what_it_lacks(instances, words):
    assert words in gather(instances)[0].why_incomplete(2.0)


@pytest.mark.parametrize("name", ["C3N-01016-22", "TCGA-LUAD_TCGA-05-4244-01Z-00-DX1"])
def test_real_pyramids_are_one_complete_scan(data, name):
    page = (data / f"dicom/idc-headers-json/{name}.json").read_text()
    # The links to the ICC profiles are not valid DICOM JSON.
    images = json.loads(page, object_hook=lambda entry: {key: entry[key] for key in entry if key != "00282000"})[
        "images"
    ]
    headers = list(map(Dataset.from_json, images))
    for header in headers:
        header.file_meta = FileMetaDataset()
    (scan,) = gather(
        describe(header, Path()) for header in headers if header.SOPClassUID == uid.VLWholeSlideMicroscopyImageStorage
    )
    assert scan.why_incomplete(2.0) is None
    assert 0.9 < scan.level_for(2.0 / scan.levels[0].first.mpp).first.mpp <= 2.2
