"""An erasure takes the patient's diagnoses, and gives none of them to another patient."""

import pytest

from tests.support.diagnoses import arrive, import_rows, labels, listed

HEADER = "accession,container_id,label,patient_id"


@pytest.fixture
def lab(service, database):
    return service(**database)


@pytest.mark.parametrize("words", [["P-1"], ["--accession", "A"]])
def test_diagnoses_go_with_their_history_and_with_those_that_wait(lab, words):
    arrive(lab, "A", "G1")
    arrive(lab, "B", patient="P-2")
    import_rows(lab, "A,,benign", ",G1,benign", "A,G2,benign", "B,,benign")
    import_rows(lab, "A,,malignant", correct=True)
    lab.run("erase", *words, "--yes")
    assert listed(lab, "accession", "all") == ["B"]


@pytest.mark.parametrize("words", [["P-1"], ["--accession", "A"], ["--barcode", "G"]])
def test_a_diagnosis_that_has_no_scan_can_be_erased(lab, words):
    import_rows(lab, "A,G,benign,P-1", "B,H,benign,P-2", header=HEADER)
    assert lab.run("erase", *words, "--yes").exit_code == 0
    assert listed(lab, "accession", "all") == ["B"]


def test_erasing_one_slide_keeps_the_cases_diagnosis(lab):
    arrive(lab, "A", "G1")
    arrive(lab, "A", "G2")
    import_rows(lab, "A,,benign", "A,G1,malignant")
    lab.run("erase", "--slide", 1, "--yes")
    assert listed(lab, "container_id", "all") == [""]
    assert labels(lab) == ["benign"]


def test_a_diagnosis_in_doubt_does_not_pass_to_the_other_patient(lab):
    arrive(lab, "A", patient="P-1")
    arrive(lab, "A", patient="P-2")
    import_rows(lab, "A,,malignant")
    lab.run("erase", "P-1", "--yes")
    assert labels(lab) == [None]


def test_a_slide_that_only_its_diagnosis_ties_to_the_patient_is_named(lab):
    arrive(lab, barcode="G", patient="")
    import_rows(lab, ",G,benign,P-1", header=HEADER)
    assert "Slides 1 have no patient ID" in lab.run("erase", "P-1", "--yes").stderr
    assert listed(lab, "id", "all") == []


def test_a_backup_carries_diagnoses_that_wait(lab, service, tmp_path):
    import_rows(lab, "A,,benign")
    lab.run("db", "backup", tmp_path / "backup")
    restored = service()
    restored.run("db", "restore", tmp_path / "backup")
    arrive(restored, "A")
    assert labels(restored) == ["benign"]
