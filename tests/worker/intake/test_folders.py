"""A watched folder, step by step on both databases, with a clock that the tests move."""

import errno
import io
import os
import shutil
import threading
from datetime import date

import imagecodecs
import pytest
import tifffile
from sqlalchemy import update

from pipeline.synthetic.drawing import synthetic_field, synthetic_slide
from tests.support.service import json_lines
from tests.support.slide_files import mrxs
from tests.support.slides import Level, pixels_of, still
from worker.intake import receive as intake
from worker.intake.folders import taking, watcher
from worker.intake.folders.watcher import Watcher
from worker.results.cases import load_case
from worker.storage.states import Priority
from worker.storage.tables import folder_files, now
from worker.upkeep.retention import adopt_unrecorded
from worker.web.health import metrics

NAME = "P-7731_A-1_B-1.tiff"


def tiff(seed=0, pixels=None, **options):
    file = io.BytesIO()
    options = {"tile": (256, 256), "compression": "jpeg", "resolution": (1e4, 1e4), "resolutionunit": 3} | options
    tifffile.imwrite(file, synthetic_field(seed, lesion=False) if pixels is None else pixels, **options)
    return file.getvalue()


FIELD = tiff()
SLIDE = tiff(pixels=pixels_of(synthetic_slide(0, lesion=False, width_px=2600, height_px=1800)))


class Scanner:
    """A folder, and the site that watches it."""

    def __init__(self, lab, folder):
        self.lab, self.folder, self.now_s = lab, folder, 0
        folder.mkdir()
        self.restart()

    def restart(self, *, settings=None, **keys):
        folder = {"path": self.folder, "name": "SCANNER", "pattern": "{patient_id}_{accession}_{barcode}"} | keys
        self.lab.configure(folders=[{k: v for k, v in folder.items() if v}], **settings or {})
        self.watcher = self.another_watcher()

    def another_watcher(self):
        return Watcher(self.lab.context, self.lab.settings.watched_folders[0], lambda: self.now_s)

    def write(self, name=NAME, content=FIELD):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def wait(self, seconds=10):
        self.watcher.run()
        self.now_s += seconds
        self.watcher.run()
        return self.lab.records()

    def let_leases_lapse(self):
        with self.lab.context.database.write() as connection:
            connection.execute(update(folder_files).where(folder_files.c.due_at.is_not(None)).values(due_at=now()))

    def finish(self):
        self.wait()
        self.lab.queue_complete()
        return self.lab.work()

    def state(self):
        (row,) = self.lab.rows("folders")
        return row


@pytest.fixture
def lab(service, database, archive):
    return service(**database, send_to=[archive.address], quiet_period_s=120)


@pytest.fixture
def scanner(lab, tmp_path):
    return Scanner(lab, tmp_path / "scans")


def column(records, name):
    return [record[name] for record in records]


def stored_bytes(lab):
    rows = [lab.rows(table) for table in ("slides", "studies", "events", "folders", "folder_files")]
    return str(rows).encode() + b"".join(p.read_bytes() for p in lab.settings.data_dir.rglob("*") if p.is_file())


def crash_in(monkeypatch, owner, name):
    """Like a kill, it passes every handler of errors."""

    def crash(*_):
        raise SystemExit

    monkeypatch.setattr(owner, name, crash)


def test_a_slide_is_reported_under_the_identity_in_its_name(scanner, archive):
    path = scanner.write(f"2027/01/{NAME}", SLIDE)
    before = path.stat()
    (record,) = scanner.finish()
    assert [record[name] for name in ("patient_id", "accession", "container_id")] == ["P-7731", "A-1", "B-1"]
    assert record["sender"] == "SCANNER"
    assert record["width_px"] == 2600
    assert record["delivery"] == "delivered"
    assert [(report.PatientID, report.AccessionNumber) for report in archive.reports] == [("P-7731", "A-1")]
    assert path.stat().st_ctime_ns == before.st_ctime_ns
    assert path.read_bytes() == SLIDE
    assert list(scanner.lab.context.spool.converting.iterdir()) == []


def test_a_file_is_left_alone_while_it_changes(scanner):
    for length in (1000, 2000, len(FIELD)):
        scanner.write(content=FIELD[:length])
        assert scanner.wait(9) == []
    assert scanner.state().waiting == 1
    assert column(scanner.wait(1), "status") == ["queued"]


def test_the_slides_of_one_accession_form_one_case(scanner, lab):
    for seed, name in enumerate(["P-1_A-1_B-1", "other/P-1_A-1_B-2", "P-1_A-2_B-3", "P-2_A-1_B-4"]):
        scanner.write(f"{name}.tiff", tiff(seed))
    (first,) = (record for record in scanner.wait() if record["container_id"] == "B-1")
    assert sorted(record.container_id for record in load_case(lab.context, first["id"]).slides) == ["B-1", "B-2"]


def test_rules_match_the_folders_name_tissue_and_stain(scanner):
    rule = {"name": "ours", "match": {"sender": "scanner", "body_part": "*colon*", "stain": "PAS"}, "skip": True}
    scanner.restart(tissue="colon", stain="PAS", settings={"rules": [rule]})
    scanner.write()
    assert column(scanner.finish(), "reason") == ["The rule 'ours' skips it."]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [(None, "no pattern"), ("{barcode}", "no pattern"), ("{patient_id}+*", "not fit"), ("{patient_id}_*", "one way")],
)
def test_without_a_patient_id_the_report_waits_for_a_reviewer(scanner, lab, archive, pattern, words):
    scanner.restart(pattern=pattern)
    scanner.write()
    (record,) = scanner.finish()
    assert record["patient_id"] == ""
    assert record["container_id"] == "P-7731_A-1_B-1"
    assert record["delivery"] == "awaiting_release"
    assert archive.attempts == []
    assert words in record["delivery_reason"]
    lab.run("release", record["id"])
    assert column(lab.work(), "delivery") == ["delivered"]


CHANGES = {
    "touch": lambda path: path.touch(),
    "rename": lambda path: path.rename(path.with_name("done.tiff")),
    "move": lambda path: os.renames(path, path.parent / "done" / path.name),
    "copy": lambda path: shutil.copy(path, path.with_name("P-7731_A-1_B-2.tiff")),
}


def test_a_file_is_taken_once_whatever_happens_to_its_name(scanner, lab):
    for change in CHANGES.values():
        change(scanner.write())
        scanner.wait()
        scanner.restart()
    assert [len(lab.rows(table)) for table in ("slides", "jobs", "instances")] == [1, 1, 1]
    assert scanner.state().waiting == 0


def test_a_file_that_was_taken_is_not_read_again_after_a_restart(scanner, lab):
    scanner.write()
    scanner.wait()
    scanner.restart()
    scanner.wait()
    assert "resent" not in [event.kind for event in lab.rows("events")]


@pytest.mark.parametrize("content", [FIELD, FIELD[:5000]], ids=["taken", "damaged"])
@pytest.mark.parametrize("words", [["P-7731"], ["--accession", "A-1"], ["--slide", 1]], ids=lambda words: words[0])
def test_an_erased_file_is_not_taken_again_and_its_name_is_gone(scanner, lab, words, content):
    scanner.write(content=content)
    scanner.finish()
    lab.run("erase", *words, "--yes")
    for change in (*CHANGES.values(), lambda path: path.rename(path.with_name("P-2_A-2_B-2.tiff"))):
        change(scanner.write(content=content))
        assert scanner.wait() == []
    assert b"P-7731" not in stored_bytes(lab)


def test_erase_points_to_files_that_only_seem_to_be_the_patients(scanner, lab):
    scanner.write("P-7731_A-1_B-1.tiff")
    scanner.wait()
    scanner.write("P-7731 again.tiff", tiff(1))
    scanner.write("P-77310.tiff", tiff(2))
    (seeming,) = (record["id"] for record in scanner.wait() if "again" in record["container_id"])
    assert f"Slides {seeming} have no patient ID" in lab.run("erase", "P-7731", "--yes").stderr
    assert len(lab.records()) == 2


def test_a_file_renamed_to_another_patient_is_held_until_an_operator_picks(scanner, lab, archive):
    path = scanner.write(content=SLIDE)
    scanner.finish()
    path.rename(path.with_name("P-2_A-2_B-1.tiff"))
    _, held = scanner.finish()
    assert held["patient_id"] == "P-2"
    assert held["reason"][:5] == "Held:"
    assert len(archive.reports) == 1
    lab.run("pick", held["id"])
    assert column(scanner.finish(), "status") == ["skipped", "analyzed"]
    assert [report.PatientID for report in archive.reports] == ["P-7731", "P-2"]


def test_other_content_under_one_name_size_and_time_is_another_scan(scanner):
    path = scanner.write(content=tiff(0, compression=None))
    scanner.wait()
    before = path.stat()
    os.utime(scanner.write(content=tiff(1, compression=None)), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert column(scanner.finish(), "status") == ["analyzed", "analyzed"]


def dicom(tmp_path):
    return Level().save(tmp_path).read_bytes()


@pytest.mark.parametrize("preallocated", [False, True])
@pytest.mark.parametrize("suffix", ["tiff", "jpg", "dcm"])
def test_a_stalled_copy_says_so_and_is_taken_once_it_is_finished(scanner, lab, tmp_path, suffix, preallocated):
    whole = {"tiff": SLIDE, "jpg": imagecodecs.jpeg8_encode(synthetic_field(0, lesion=False)), "dcm": dicom(tmp_path)}
    whole, name = whole[suffix], f"P-1_A-1_B-1.{suffix}"
    for length in (len(whole) // 3, len(whole) // 2):
        scanner.write(name, whole[:length].ljust(len(whole) if preallocated else 0, b"\0"))
        (record,) = scanner.wait()
        assert record["id"] == 1
        assert record["status"] == "failed"
        assert record["source"] == name
        assert lab.spooled() == []
        assert ("ends in zeros" if preallocated else "cut short") in record["reason"]
    scanner.write(name, whole)
    (record,) = scanner.wait()
    assert record["status"] in ("receiving", "queued")


@pytest.mark.parametrize(
    ("whole", "gap"),
    [
        (tiff(compression=None, tile=None), slice(-50_000, None)),
        (tiff(compression=None), slice(-150_000, None)),
        (SLIDE, slice(30_000, 90_000)),
        (SLIDE, slice(-99, None)),
    ],
    ids=["uncompressed strips", "uncompressed tiles", "amid the tiles", "in the last tile"],
)
def test_zeros_that_may_be_there_for_good_are_waited_on_and_then_reviewed(scanner, whole, gap):
    content = bytearray(whole)
    content[gap] = bytes(len(content[gap]))
    scanner.write(content=content)
    assert scanner.wait(100) == []
    scanner.now_s += 20
    scanner.let_leases_lapse()
    (record,) = scanner.finish()
    assert record["delivery"] == "awaiting_release"
    assert "has zeros" in record["delivery_reason"]


def test_the_zeros_that_pad_a_last_tile_delay_nothing(scanner):
    scanner.write(content=tiff(pixels=synthetic_field(0, lesion=False)[:300, :300], compression=None))
    assert column(scanner.wait(), "status") == ["queued"]


def test_a_file_that_changes_while_it_is_read_is_not_taken(scanner, lab, monkeypatch):
    convert = taking.to_dicom
    monkeypatch.setattr(taking, "to_dicom", lambda *given: (convert(*given), scanner.write(content=tiff(1)))[0])
    scanner.write()
    assert scanner.wait() == []
    assert lab.spooled() == []


def test_bad_files_get_their_reasons_and_the_others_carry_on(scanner, caplog):
    caplog.set_level("INFO", "worker")
    bad = {
        "Doe_1_a.czi": (b"ZISRAWFILE", "failed", "CZI format is not supported"),
        "Doe_1_b.svs": (b"", "failed", "empty"),
        "Doe_1_c.svs": (b"", "failed", "empty"),
        "Doe_1_d.dcm": (b"no DICOM", "failed", "not DICOM"),
        "Doe_1_e.docx": (b"PK", "skipped", "not DICOM, PNG"),
        "Doe\udcfc.tiff": (FIELD[:5000], "failed", "cut short"),
    }
    for name, (content, *_) in bad.items():
        scanner.write(name, content)
    for name in ("Thumbs.db", "._Doe_1_f.tiff", "Doe_1_f.tiff.part", "Doe_1_f.xml", ".snapshot/Doe_1_f.tiff"):
        scanner.write(name)
    scanner.write("Doe_1_g.tiff")
    records = {record["source"]: record for record in scanner.finish()}
    for name, (_, status, words) in bad.items():
        record = records.pop(name.replace("\udcfc", r"\xfc"))
        assert record["status"] == status, record
        assert words in record["reason"], record
    assert column(records.values(), "delivery") == ["delivered"]
    assert scanner.state().ignored == 5
    lab = scanner.lab
    assert "Doe" not in caplog.text + str(lab.rows("events")) + metrics(lab.context).body.decode()
    for words in (["status"], ["results"], ["results", "--csv"]):
        assert "Doe_1_a.czi" in lab.run(*words).stdout


def test_a_damaged_file_that_is_renamed_keeps_its_one_row(scanner):
    path = scanner.write(content=FIELD[:5000])
    scanner.wait()
    path.rename(path.with_name("P-2_A-2_B-2.tiff"))
    assert [(record["id"], record["patient_id"]) for record in scanner.wait()] == [(1, "P-2")]


def test_retry_takes_a_file_again_with_the_mended_settings(scanner, lab):
    scanner.write(content=tiff(pixels=tifffile.imread(io.BytesIO(SLIDE)), resolution=None, resolutionunit=None))
    scanner.restart(settings={"max_attempts": 1})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(taking, "to_dicom", lambda *_: 1 / 0)
        assert column(scanner.wait(), "reason") == ["Gave up after 1 attempts. Unexpected ZeroDivisionError."]
    scanner.restart(mpp=1)
    assert column(scanner.wait(), "status") == ["failed"]
    lab.run("retry", "--all")
    assert column(scanner.finish(), "status") == ["analyzed"]


def test_a_file_that_cannot_be_read_for_a_while_is_tried_again(scanner, monkeypatch):
    def falter(*_):
        raise OSError(errno.EIO, "Input/output error", NAME)

    scanner.write()
    monkeypatch.setattr(taking, "to_dicom", falter)
    assert column(scanner.wait(), "reason") == [
        "Cannot read the file: Input/output error. It is tried again every minute."
    ]
    monkeypatch.undo()
    scanner.let_leases_lapse()
    assert column(scanner.wait(), "status") == ["queued"]


def test_dicom_files_are_filed_as_their_headers_say(scanner, tmp_path):
    for downsample in (1, 4):
        Level(downsample=downsample).save(scanner.folder / "slide")
    still(scanner.folder, 2).rename(scanner.folder / "IM0001")
    still(scanner.folder, 3, PatientID="")
    still(scanner.folder, 4).rename(scanner.folder / "P-5_A-5_B-5.dcm")
    assert {(record["patient_id"], record["delivery"]) for record in scanner.finish()} == {
        ("P-1", "delivered"),
        ("P-2", "delivered"),
        ("", "awaiting_release"),
        ("P-4", "awaiting_release"),
    }


def test_an_mrxs_slide_is_taken_once_with_its_other_files(scanner, tmp_path):
    mrxs(tmp_path / "P-1_A-1_B-1.mrxs")
    shutil.copy(tmp_path / "P-1_A-1_B-1.mrxs", scanner.folder)
    (record,) = scanner.wait()
    assert "folder beside the MRXS file is missing" in record["reason"]
    shutil.copytree(tmp_path / "P-1_A-1_B-1", scanner.folder / "P-1_A-1_B-1")
    assert column(scanner.wait(), "status") == ["receiving"]
    scanner.write("P-1_A-1_B-1/Thumbs.db")
    assert column(scanner.wait(), "status") == ["receiving"]


def test_a_share_that_vanishes_is_named_and_returns_without_repeats(scanner, lab):
    scanner.write()
    scanner.wait()
    away = scanner.folder.rename(scanner.folder.with_name("away"))
    scanner.wait()
    assert scanner.state().problem == "Cannot read the folder: No such file or directory."
    assert "FAIL folder SCANNER: Cannot read the folder" in lab.run("doctor").stdout
    away.rename(scanner.folder)
    scanner.write("P-2_A-2_B-2.tiff", tiff(1))
    assert column(scanner.wait(), "patient_id") == ["P-7731", "P-2"]
    assert scanner.state().problem is None


def test_status_says_when_no_process_watches_a_folder(scanner, lab):
    (state,) = json_lines(lab.run("status", "--json").stdout)
    assert column(state["folders"], "problem") == ["No process is watching it."]
    assert 'histogate_folder_problem{folder="SCANNER"} 1.0' in metrics(lab.context).body.decode()


def test_files_wait_while_the_disk_is_full(scanner):
    scanner.restart(settings={"min_free_gb": 1e9})
    scanner.write()
    assert scanner.wait() == []
    assert scanner.state().problem == "The spool's disk is too full, so files wait."
    scanner.restart(settings={"min_free_gb": 0})
    assert column(scanner.wait(), "status") == ["queued"]


def test_a_disk_that_fills_during_a_conversion_is_not_the_files_fault(scanner, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    scanner.write()
    monkeypatch.setattr(taking, "to_dicom", fill)
    assert scanner.wait() == []
    assert "too full" in scanner.state().problem
    monkeypatch.undo()
    scanner.let_leases_lapse()
    assert column(scanner.wait(), "status") == ["queued"]


def test_old_files_come_a_few_at_a_time_behind_new_ones(scanner, lab, monkeypatch):
    monkeypatch.setattr(watcher, "MAX_UNFINISHED_OLD", 2)
    for seed in range(1, 4):
        os.utime(scanner.write(f"P-{seed}_A-1_B-1.tiff", tiff(seed)), (1e9, 1e9))
    scanner.write()
    scanner.wait()
    assert [slide.priority for slide in lab.rows("slides")] == [Priority.NORMAL, Priority.BACKFILL, Priority.BACKFILL]
    lab.work()
    assert len(scanner.wait()) == 4


def test_files_from_before_the_given_day_are_ignored(scanner):
    scanner.restart(since=date(2020, 1, 1))
    os.utime(scanner.write(), (1e9, 1e9))
    assert scanner.wait() == []
    assert scanner.state().ignored == 1


@pytest.mark.parametrize(("owner", "step"), [(taking, "to_dicom"), (intake, "lock"), (taking.ledger, "drop_refusals")])
def test_a_crash_at_any_step_ends_in_one_result(scanner, lab, monkeypatch, owner, step):
    scanner.write(content=SLIDE)
    crash_in(monkeypatch, owner, step)
    with pytest.raises(SystemExit):
        scanner.wait()
    monkeypatch.undo()
    assert scanner.wait() == []
    scanner.let_leases_lapse()
    scanner.finish()
    for path in lab.spooled():
        os.utime(path, (0, 0))
    adopt_unrecorded(lab.context)
    assert column(scanner.finish(), "delivery") == ["delivered"]
    assert len(lab.rows("results")) == 1
    assert len(lab.spooled()) == len(lab.rows("instances"))


def test_a_file_that_always_ends_the_process_is_given_up(scanner, monkeypatch):
    scanner.write()
    crash_in(monkeypatch, taking, "to_dicom")
    for _ in range(4):
        with pytest.raises(SystemExit):
            scanner.wait()
        scanner.let_leases_lapse()
    assert column(scanner.wait(), "reason") == ["Gave up after 4 attempts. Reading the file crashed or hung."]


def test_two_watchers_take_each_file_once(scanner, lab):
    for seed in range(4):
        for place in ("first", "second"):
            os.utime(scanner.write(f"{place}/P-{seed}_A-1_B-1.tiff", tiff(seed)), (1e9, 1e9 + len(place)))
    watchers = [scanner.watcher, scanner.another_watcher()]
    for _ in range(2):
        threads = [threading.Thread(target=one.run) for one in watchers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        scanner.now_s += 10
    assert column(lab.records(), "status") == ["queued"] * 4
    assert len(lab.spooled()) == 4
