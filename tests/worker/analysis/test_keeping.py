"""A slide's features outlive its pixels, and nothing else that ends the scan."""

import errno
import stat
from datetime import timedelta

import numpy as np
import pytest

from pipeline.analysis import measure_slide
from pipeline.errors import HistogateError, UnreadableError
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.diagnoses import import_rows
from tests.support.measurements import measurements
from tests.support.slides import Level, open_slide, still
from worker.analysis import task
from worker.storage import feature_files
from worker.storage.feature_files import FeatureWriter, read_features
from worker.storage.tables import now
from worker.upkeep.retention import adopt_unrecorded, purge


@pytest.fixture(scope="module")
def level():
    return Level()


@pytest.fixture
def lab(service, level, tmp_path):
    lab = service(retention_days=0)
    analyze(lab, level.save(tmp_path))
    return lab


def analyze(lab, *paths):
    lab.take(*paths)
    lab.queue_complete()
    return lab.work()


def files(lab):
    return [lab.context.spool.path(name) for name in lab.context.spool.feature_files()]


def owners(lab):
    return [row.id for row in lab.rows("slide_features")]


def another(level, number):
    names = {"PatientID": f"P-{number}", "AccessionNumber": f"ACC-{number}", "ContainerIdentifier": f"G-{number}"}
    return level.copy(SeriesInstanceUID=f"1.9.{number}", **names)


def test_the_features_are_those_of_the_analysis_and_outlive_the_purge(lab, level, model, tmp_path):
    purge(lab.context)
    (row,) = lab.rows("slide_features")
    kept = read_features(lab.context.spool.path(row.file_name), row.feature_key)
    fresh = measure_slide(open_slide(level.save(tmp_path)), model.extractor, 1)
    assert lab.spooled() == []
    assert kept.flaws == fresh.flaws
    assert np.allclose(kept.fields[0].features, fresh.fields[0].features, atol=0.01)


def test_a_tissue_without_a_model_gets_the_same_features(lab, level, tmp_path):
    lab.configure(tissue="stomach")
    assert analyze(lab, another(level, 2).save(tmp_path))[1]["model"].startswith("quality-only")
    first, second = (
        read_features(lab.context.spool.path(row.file_name), row.feature_key) for row in lab.rows("slide_features")
    )
    assert np.array_equal(first.fields[0].features, second.fields[0].features)


def test_the_files_are_private(lab):
    (path,) = files(lab)
    assert [stat.S_IMODE(one.stat().st_mode) for one in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]


def test_a_new_analysis_replaces_the_file(lab):
    before = files(lab)
    lab.run("reanalyze", 1)
    lab.work()
    assert len(files(lab)) == 1
    assert files(lab) != before


def test_a_withdrawn_scan_loses_its_features(lab, level, tmp_path):
    lab.take(level.copy(PatientID="P-2").save(tmp_path))
    lab.run("pick", 2)
    assert files(lab) == owners(lab) == []


def test_replaced_pixels_lose_their_features_at_once(lab, level, tmp_path):
    other = Level(synthetic_slide(4, lesion=True, width_px=1100, height_px=900))
    other.header = level.header
    lab.take(other.save(tmp_path))
    lab.run("pick", 2)
    assert files(lab) == owners(lab) == []


def test_an_erasure_also_takes_a_file_that_a_crash_left(lab):
    lab.context.spool.new_feature_file(1).touch()
    lab.run("erase", "P-1", "--yes")
    assert files(lab) == []


def test_the_sweep_removes_only_files_that_a_crash_left(lab):
    kept = files(lab)
    lab.context.spool.new_feature_file(1).touch()
    adopt_unrecorded(lab.context)
    assert files(lab) == kept


def test_the_sweep_leaves_the_file_of_a_running_analysis(lab, monkeypatch):
    build_outputs = task.build_outputs
    monkeypatch.setattr(task, "build_outputs", lambda *given: adopt_unrecorded(lab.context) or build_outputs(*given))
    lab.run("reanalyze", 1)
    lab.work()
    assert [path.name for path in files(lab)] == [row.file_name for row in lab.rows("slide_features")]


def test_a_failed_analysis_leaves_the_earlier_file_alone(lab, monkeypatch):
    before = files(lab)
    monkeypatch.setattr(task, "build_outputs", lambda *_: 1 / 0)
    lab.run("reanalyze", 1)
    lab.work()
    assert files(lab) == before


def test_a_full_disk_costs_no_result(lab, monkeypatch):
    def fail(_path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(feature_files, "sync_to_disk", fail)
    lab.run("reanalyze", 1)
    assert lab.work()[0]["result_id"] == 2
    assert files(lab) == owners(lab) == []


def test_a_still_image_keeps_none(lab, tmp_path):
    analyze(lab, still(tmp_path))
    assert owners(lab) == [1]


def test_a_limit_of_nothing_keeps_none_and_removes_all(lab, level, tmp_path):
    lab.configure(features_gb=0)
    analyze(lab, another(level, 2).save(tmp_path))
    assert owners(lab) == [1]
    purge(lab.context)
    assert files(lab) == owners(lab) == []


@pytest.mark.parametrize(("age_days", "kept"), [(1, [2]), (100, [1])])
def test_the_oldest_makes_room_unless_another_ones_diagnosis_is_overdue(lab, level, tmp_path, age_days, kept):
    lab.configure(features_gb=1.5 * files(lab)[0].stat().st_size / 1e9)
    analyze(lab, another(level, 2).save(tmp_path))
    import_rows(lab, "ACC-1,,benign")
    lab.change("slide_features", created_at=now() - timedelta(age_days))
    purge(lab.context)
    assert owners(lab) == list(lab.context.spool.feature_files().values()) == kept


def test_a_backup_carries_them(lab, service, database, tmp_path):
    purge(lab.context)
    lab.run("db", "backup", tmp_path / "backup")
    restored = service(**database)
    restored.run("db", "restore", tmp_path / "backup")
    assert [path.read_bytes() for path in files(restored)] == [files(lab)[0].read_bytes()]


def test_a_backup_whose_features_are_damaged_is_refused(lab, service, tmp_path):
    lab.run("db", "backup", tmp_path / "backup")
    next(tmp_path.glob("backup/spool/features/*/*")).write_bytes(b"other")
    with pytest.raises(HistogateError, match="of slide 1 is damaged"):
        service().run("db", "restore", tmp_path / "backup")


def test_a_wide_slide_is_written_in_parts_and_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_files, "PART_BYTES", 1000)
    measured, writer = measurements(0), FeatureWriter(tmp_path / "file", "key")
    for field in measured.fields:
        writer.add(field)
    assert writer.path.exists()
    writer.finish(measured.flaws)
    read = read_features(writer.path, "key")
    assert [field.cell for field in read.fields] == [field.cell for field in measured.fields]
    assert read.flaws == measured.flaws


def test_a_file_that_is_cut_short_is_not_read_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_files, "PART_BYTES", 1000)
    measured, writer = measurements(0), FeatureWriter(tmp_path / "file", "key")
    for field in measured.fields:
        writer.add(field)
    writer.finish(measured.flaws)
    writer.path.write_bytes(writer.path.read_bytes()[:-3000])
    with pytest.raises(UnreadableError, match="damaged"):
        read_features(writer.path, "key")
