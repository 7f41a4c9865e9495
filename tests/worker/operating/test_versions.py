"""Comparing two versions of a scan, and never trading good pixels for bad ones."""

import pydicom
import pytest

from tests.support.corrections import SLIDE, changed
from tests.support.queues import client_of
from tests.support.slides import Level, still
from worker.operating.actions import ActionError, act
from worker.operating.versions import compare

LABEL = ["ORIGINAL", "PRIMARY", "LABEL", "NONE"]


def level(folder, damage=lambda _: None, **attributes):
    one = Level(SLIDE, 1, SOPInstanceUID="1.2.3.4.5", **attributes)
    damage(one.frames)
    return one.save(folder)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-5000])
    return path


def garble(frames):
    frames[5] = b"no picture"


BAD_COPIES = {
    "cut short": lambda folder, **header: cut_short(level(folder, **header)),
    "corrupt": lambda folder, **header: level(folder, garble, **header),
    "few frames": lambda folder, **header: level(folder, list.pop, **header),
    "label": lambda folder, **header: level(folder, ImageType=LABEL, **header),
}


@pytest.mark.parametrize("header", [{}, {"PatientID": "P-OTHER"}], ids=["same patient", "other patient"])
@pytest.mark.parametrize("kind", BAD_COPIES)
def test_a_bad_copy_cannot_be_picked(service, tmp_path, monkeypatch, kind, header):
    # As on a large slide, whose corrupt frame the sample misses.
    monkeypatch.setattr("dicom_io.reading.copies._sample", lambda *_: [0])
    lab = service()
    lab.take(level(tmp_path))
    (good,) = lab.spooled()
    lab.take(BAD_COPIES[kind](tmp_path, **header))
    with pytest.raises(ActionError, match="would delete good pixels"):
        act(lab.context, "pick", 2, "test")
    assert good.exists()


@pytest.mark.parametrize("kind", ["cut short", "corrupt"])
def test_a_copy_that_is_no_worse_can_be_picked(service, tmp_path, kind):
    lab = service()
    lab.take(BAD_COPIES[kind](tmp_path), BAD_COPIES[kind](tmp_path, PatientID="P-RIGHT"))
    assert lab.run("pick", 2).exit_code == 0


def test_what_differs_is_found_in_facts_header_and_pixels(service, database, tmp_path):
    lab, first = service(**database), still(tmp_path)
    other_pixels = pydicom.dcmread(still(tmp_path, 3)).PixelData
    lab.take(first, changed(first, AccessionNumber="ACC-9", SeriesDescription="Ki67", PixelData=other_pixels))
    found = compare(lab.context, 2)
    assert [fact.second for fact in found.facts if fact.first != fact.second] == ["ACC-9"]
    assert [entry.second for entry in found.header_differences] == ["Ki67"]
    assert found.same_pixels is False


@pytest.mark.parametrize("kind", ["cut short", "label"])
def test_a_bad_copy_gets_no_picture_and_no_button(service, tmp_path, kind):
    lab = service()
    lab.take(level(tmp_path), BAD_COPIES[kind](tmp_path))
    page = client_of(lab, "operator").get("/slides/2/versions").text
    assert "/api/pictures/1/" in page
    assert "/api/pictures/2/" not in page
    assert "Use the held version" not in page


def test_another_patients_copy_that_lacks_the_full_size_level_cannot_be_picked(service, tmp_path):
    lab, small = service(), Level(SLIDE, 4).save(tmp_path)
    lab.take(level(tmp_path), small)
    lab.take(changed(small, PatientID="P-OTHER"))
    with pytest.raises(ActionError, match="smaller levels"):
        act(lab.context, "pick", 2, "test")
