from pathlib import PurePath

import pytest

from pipeline.slides.files import content_files
from worker.config.name_pattern import MisfitError, NamePattern
from worker.config.sections import Folder
from worker.config.settings import SettingError, load_settings
from worker.intake.folders.listing import list_folder

THREE = "{patient_id}_{accession}_{barcode}"


def read(pattern, name):
    return list(NamePattern.parse(pattern).read(PurePath(name)).values())


@pytest.mark.parametrize(
    ("pattern", "name", "fields"),
    [
        (THREE, "P1_S27-001_A1.svs", ["P1", "S27-001", "A1"]),
        (THREE, "2027/01/P1_S27.001_A.1.OME.TIFF", ["P1", "S27.001", "A.1"]),
        (THREE + ".svs", "P1_A1_B1.SVS", ["P1", "A1", "B1"]),
        ("*/{patient_id}/{accession}/*", "2027/P1/A1/any name.ndpi", ["P1", "A1"]),
        ("{barcode}_{patient_id}", "B2_P17.svs.tiff", ["B2", "P17"]),
        ("{patient_id} - *", "P1 - 2027-01-04 10.15.00.ndpi", ["P1"]),
        (r"{patient_id:\d{4}}_{accession:S\d+_\d+}_*", "0042_S27_001_rescan_2.svs", ["0042", "S27_001"]),
        ("{patient_id}", "Mu\u0308ller1.svs", ["Müller1"]),
    ],
)
def test_a_name_gives_its_fields(pattern, name, fields):
    assert read(pattern, name) == fields


@pytest.mark.parametrize(
    ("pattern", "name", "words"),
    [
        (THREE, "P1_A1.svs", "does not fit"),
        (THREE, "P1__B1.svs", "does not fit"),
        (THREE, "P_1_A1_B1.svs", "more than one way"),
        (THREE, "a_" * 120 + ".svs", "more than one way"),
        ("{patient_id}*", "P123.svs", "more than one way"),
        ("{accession}_{patient_id}", "A1_P1 - Copy.svs", "does not fit"),
        ("{accession}_{patient_id}", "A1_P1(1).svs", "does not fit"),
        ("{patient_id}/*", "at the top.svs", "does not fit"),
        ("{patient_id}/{accession}/*", "P17/S27-001/rescan/a.tiff", "does not fit"),
        ("{patient_id}/{patient_id}", "P1/P2.svs", "two values"),
        (THREE, f"P1_{'9' * 17}_B1.svs", "at most 16"),
        (THREE, "M\udcfcller_A1_B1.svs", "printable"),
    ],
)
def test_no_patient_is_guessed(pattern, name, words):
    with pytest.raises(MisfitError, match=words):
        read(pattern, name)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"pattern": "{patient}_{accession}"}, "{patient} is none of {patient_id}"),
        ({"pattern": r"(?P<patient_id>\w+)"}, "write a field as"),
        ({"pattern": "{patient_id"}, "expected '}'"),
        ({"pattern": "{patient_id:[}"}, "is not valid"),
        ({"pattern": "*.svs"}, "at least one"),
        ({"folders": [{"name": "scanner"}]}, "folders.1.path: Field required"),
        ({"watch": ["/a/scans", "/b/scans"]}, "two watched folders are called 'scans'"),
        ({"watch": ["/scans", "/scans/today"]}, "'today' lies within 'scans'"),
        ({"watch": ["/scans/x/.."], "data_dir": "/scans/histogate"}, "holds the spool"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, words):
    with pytest.raises(SettingError, match=words):
        load_settings(**settings)


def test_folders_are_relative_to_the_settings_file_and_share_its_pattern(tmp_path):
    (tmp_path / "s.toml").write_text('watch = ["a", "b/"]\npattern = "{barcode}"\n[[folders]]\npath = "b"\nname = "B"')
    assert [(one.path, one.name, one.pattern) for one in load_settings(tmp_path / "s.toml").watched_folders] == [
        (tmp_path / "a", "a", "{barcode}"),
        (tmp_path / "b", "B", "{barcode}"),
    ]


def test_a_label_image_beside_its_slide_is_ignored(tmp_path):
    for name in ("P1_A1_B1.svs", "P1_A1_B1.label.jpg"):
        (tmp_path / name).touch()
    assert [found.name for found in list_folder(Folder(path=tmp_path)).files] == ["P1_A1_B1.svs"]


def test_notes_in_an_mrxs_folder_do_not_make_it_another_slide(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("a.mrxs", "a/Slidedat.ini", "a/Index.dat", "a/Data0000.dat", "a/notes.xml"):
        (tmp_path / name).touch()
    assert [path.name for path in content_files(tmp_path / "a.mrxs")] == ["a.mrxs", "Data0000.dat", "Index.dat"]
