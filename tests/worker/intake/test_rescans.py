"""Other pixels are another scan, and the same pixels are not."""

import pydicom
import pytest

from tests.support.rescans import BLANK, MORNING, NOON, TISSUE, pyramid, shows_tissue
from tests.support.slides import Level, save, still
from worker.upkeep.retention import purge


@pytest.fixture
def lab(service, archive):
    return service(send_to=[archive.address], quiet_period_s=60, retention_days=0)


@pytest.mark.parametrize("is_purged", [False, True])
@pytest.mark.parametrize("times", [(MORNING, NOON), (NOON, NOON), ("", "")])
def test_a_rescan_of_the_same_size_is_another_scan(lab, tmp_path, times, is_purged):
    shows_tissue(lab, tmp_path, pyramid(BLANK, times[0]))
    if is_purged:
        purge(lab.context)
    assert shows_tissue(lab, tmp_path, pyramid(TISSUE, times[1])) == [False, True]
    # Without times, the level that the first result came from could be the rescan's.
    assert len(lab.rows("results")) == (2 if is_purged or times[0] != times[1] else 3)


@pytest.mark.parametrize("times", [(MORNING, NOON), ("", "")])
def test_a_rescan_may_send_its_smallest_level_well_ahead(lab, tmp_path, times):
    shows_tissue(lab, tmp_path, pyramid(TISSUE, times[0]))
    *larger, smallest = pyramid(BLANK, times[1])
    assert shows_tissue(lab, tmp_path, [smallest])[0]
    assert shows_tissue(lab, tmp_path, larger) == [True, False]


@pytest.mark.parametrize("times", [(MORNING, NOON), ("", "")])
def test_the_levels_of_two_scans_may_arrive_mixed(lab, tmp_path, times):
    first, second = pyramid(BLANK, times[0]), pyramid(TISSUE, times[1])
    assert shows_tissue(lab, tmp_path, [first[0], second[1], second[0], first[1]]) == [False, True]


@pytest.mark.parametrize("times", [(MORNING, NOON), ("", "")])
def test_a_rescan_never_reads_a_level_that_only_the_first_scan_has(lab, tmp_path, times):
    shows_tissue(lab, tmp_path, pyramid(BLANK, times[0]))
    assert shows_tissue(lab, tmp_path, pyramid(TISSUE, times[1], [1])) == [False, True]


@pytest.mark.parametrize(
    "shape",
    [
        lambda level, number: level.split(2),
        lambda level, number: level.split(2 + number),
        lambda level, number: [level.positioned(range(6 - number))],
    ],
    ids=["parts", "other parts", "sparse"],
)
def test_a_rescan_in_parts_or_with_gaps_is_another_scan(lab, tmp_path, shape):
    shows_tissue(lab, tmp_path, shape(*pyramid(BLANK, MORNING, [2]), 0))
    assert shows_tissue(lab, tmp_path, shape(*pyramid(TISSUE, NOON, [2]), 1)) == [False, True]


def test_the_same_pixels_under_new_uids_are_no_rescan_even_after_a_purge(lab, tmp_path):
    shows_tissue(lab, tmp_path, pyramid(TISSUE, MORNING))
    purge(lab.context)
    assert shows_tissue(lab, tmp_path, pyramid(TISSUE, NOON)) == [True]
    assert len(lab.rows("results")) == 1


def test_a_copy_in_another_encoding_is_no_rescan(lab, tmp_path):
    assert shows_tissue(lab, tmp_path, pyramid(TISSUE, NOON, [2]) + pyramid(TISSUE, NOON, [2], encoding="rle")) == [
        True
    ]


def test_a_picked_level_is_not_passed_over_for_a_smaller_one_of_the_old_version(lab, tmp_path):
    old = pyramid(BLANK, MORNING)
    shows_tissue(lab, tmp_path, old)
    lab.take(Level(TISSUE, SOPInstanceUID=old[0].header.SOPInstanceUID).save(tmp_path))
    lab.run("pick", 2)
    assert shows_tissue(lab, tmp_path, []) == [True]


@pytest.mark.parametrize("other", [{"PatientID": "P-9"}, {"PixelData": None}], ids=["patient", "pixels"])
def test_a_missing_file_is_not_replaced_by_other_content_of_its_size(lab, tmp_path, other):
    first = still(tmp_path)
    lab.take(first)
    lab.spooled()[0].unlink()
    impostor = pydicom.dcmread(first)
    impostor.update({name: value or impostor.PixelData[::-1] for name, value in other.items()})
    lab.take(save(impostor, tmp_path))
    assert [record["reason"][:4] for record in lab.records()[1:]] == ["Held"]


@pytest.mark.parametrize(("patient_id", "statuses"), [("P-0", ["analyzed"]), ("P-9", ["analyzed", "failed"])])
def test_a_resend_is_accepted_where_an_earlier_release_kept_no_digest(lab, tmp_path, patient_id, statuses):
    first = still(tmp_path)
    lab.take(first)
    lab.work()
    purge(lab.context)
    lab.change("instances", sha256=None)
    again = pydicom.dcmread(first)
    again.PatientID = patient_id
    lab.take(save(again, tmp_path))
    lab.queue_complete()
    assert [record["status"] for record in lab.work()] == statuses
