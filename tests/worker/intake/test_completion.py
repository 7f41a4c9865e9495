"""Scans that are hard to call complete, from arrival to purge."""

import json
import subprocess

import numpy as np
import pytest

from pipeline.slides.pixels import StillImage
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.servers import program
from tests.support.slides import Level, only_level
from worker.operating.actions import act
from worker.upkeep.retention import purge

SLIDE = synthetic_slide(0, lesion=False, width_px=2600, height_px=1800)
TRUE_SIZE = [{"name": "converter", "true_mpp": 0.499}]
SKIN_PX = (2220, 2967)


def convert(data, folder, **attributes):
    """The real skin slide as Orthanc's converter writes it: two parts of the full-size level, then four levels."""
    (folder / "levels").mkdir()
    (folder / "dataset.json").write_text(json.dumps(attributes))
    options = ["--pyramid=1", "--max-size=1", "--threads=1", "--folder=levels", "--dataset=dataset.json"]
    source = data / "dicom/vendor-formats/CMU-1-Small-Region.svs"
    subprocess.run([program("OrthancWSIDicomizer"), *options, source], cwd=folder, check=True, capture_output=True)
    return sorted((folder / "levels").iterdir())


@pytest.fixture(scope="module")
def converted(data, tmp_path_factory):
    return convert(data, tmp_path_factory.mktemp("converted"))


@pytest.fixture
def lab(service, archive):
    return service(send_to=[archive.address], quiet_period_s=60, retention_days=0)


def test_a_converters_default_size_is_named_at_once_and_the_slide_is_purged(lab, converted):
    lab.take(*converted)
    assert lab.queue_complete()[0]["status"] == "queued"
    (record,) = lab.work()
    assert "6.76 × 5.06 µm cannot be true" in record["reason"]
    purge(lab.context)
    assert lab.spooled() == []


def test_a_rule_corrects_the_size_for_completion_and_analysis(lab, converted):
    lab.configure(rules=TRUE_SIZE)
    lab.take(*converted)
    assert lab.queue_complete()[0]["status"] == "queued"
    (record,) = lab.work()
    assert 0.4 < record["tissue_mm2"] < np.prod(SKIN_PX) * 0.499e-3**2
    assert "corrects the stated pixel size of 6.76 × 5.06 µm to 0.499" in record["notes"][0]
    assert "no Frame of Reference UID" in record["notes"][1]
    purge(lab.context)
    assert lab.spooled() == []


def test_the_report_outlines_the_corrected_size(lab, data, tmp_path, archive):
    lab.configure(rules=TRUE_SIZE)
    lab.take(*convert(data, tmp_path, FrameOfReferenceUID="1.2.3"))
    lab.queue_complete()
    lab.work()
    outline_mm = next(element.value for element in archive.reports[0].iterall() if element.keyword == "GraphicData")
    assert np.ptp(np.reshape(outline_mm, (-1, 3)), axis=0)[1::-1] == pytest.approx(np.array(SKIN_PX) * 0.499e-3, 0.01)


def test_a_small_level_that_comes_first_is_not_taken_for_the_full_size_one(lab, converted):
    lab.configure(rules=TRUE_SIZE)
    lab.take(*converted[2:])
    assert "may not be the full-size one" in lab.queue_complete()[0]["reason"]


def test_a_larger_level_that_comes_late_corrects_the_result(lab, converted):
    lab.configure(rules=TRUE_SIZE)
    lab.take(*converted[2:])
    lab.queue_complete(silence_s=61)
    lab.work()
    lab.take(*converted[:2])
    lab.queue_complete()
    assert lab.work()[0]["width_px"] == SKIN_PX[0]


def test_a_level_that_comes_after_the_purge_leaves_the_result_alone(lab, converted):
    lab.configure(rules=TRUE_SIZE)
    lab.take(*converted[:-1])
    lab.queue_complete()
    before = lab.work()
    purge(lab.context)
    lab.take(converted[-1])
    lab.queue_complete(silence_s=61)
    assert lab.work() == before


def test_a_slide_that_states_no_size_is_complete_with_its_rules(lab, tmp_path):
    lab.configure(rules=[{"name": "bare", "mpp": 1.0}])
    lab.take(Level(SLIDE, SharedFunctionalGroupsSequence=[]).save(tmp_path))
    assert lab.queue_complete()[0]["status"] == "queued"


def test_sparse_pieces_with_pauses_between_them_give_one_result(lab, tmp_path):
    level = only_level(SLIDE)
    lab.take(level.positioned(range(12)).save(tmp_path))
    assert lab.queue_complete()[0]["status"] == "receiving"
    lab.take(level.positioned(range(12, 24)).save(tmp_path))
    assert lab.queue_complete()[0]["status"] == "queued"


def test_a_slide_that_is_flagged_incomplete_is_analyzed_as_incomplete(lab, tmp_path):
    first, _ = Level(SLIDE, 2).positioned(range(24)).split(2, state_total=False)
    lab.take(first.save(tmp_path))
    lab.queue_complete(silence_s=61)
    (record,) = lab.work()
    assert lab.rows("slides")[0].incomplete
    assert "does not state how many parts" in record["notes"][0]


@pytest.mark.parametrize("wider_px", [-16, -1, 1, 16])
def test_a_rescan_of_almost_the_same_size_is_read_from_its_own_levels(lab, tmp_path, wider_px):
    blank = StillImage(np.full((1800, 2600 + wider_px, 3), 245, np.uint8), SLIDE.pixel_size)
    for slide in (blank, SLIDE):
        lab.take(*(Level(slide, downsample).save(tmp_path) for downsample in (1, 2, 8)))
        lab.queue_complete()
        lab.work()
    act(lab.context, "reanalyze", 1, "test")
    assert [bool(record["tissue_mm2"]) for record in lab.work()] == [False, True]


def test_a_wider_rescan_leaves_the_purged_first_scan_its_result(lab, tmp_path):
    lab.take(*(Level(SLIDE, downsample).save(tmp_path) for downsample in (2, 8)))
    lab.queue_complete(silence_s=61)
    (first,) = lab.work()
    purge(lab.context)
    wider = synthetic_slide(0, lesion=True, width_px=2616, height_px=1800)
    lab.take(*(Level(wider, downsample).save(tmp_path) for downsample in (8, 2)))
    lab.queue_complete(silence_s=61)
    records = lab.work()
    assert records[0] == first
    assert records[1]["width_px"] == 1308


def test_the_heat_map_has_the_corrected_size(lab, model, tmp_path, archive):
    lab.configure(rules=[{"name": "converter", "true_mpp": 2.0, "tissue": model.card.tissue or "synthetic"}])
    level = Level(synthetic_slide(1, lesion=True), 2)
    level.header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing = [0.009, 0.007]
    lab.take(level.save(tmp_path))
    lab.queue_complete(silence_s=61)
    lab.work()
    (heat_map,) = (sent for sent in archive.stored if sent.Modality == "SEG")
    cell_mm = heat_map.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing[1]
    true_width_mm = level.header.TotalPixelMatrixColumns * 0.002
    assert heat_map.TotalPixelMatrixColumns * cell_mm == pytest.approx(true_width_mm, abs=cell_mm)
