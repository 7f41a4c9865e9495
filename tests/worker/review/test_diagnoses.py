"""A diagnosis reaches the scans that it is surely about, and no other."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from pipeline.errors import HistogateError
from tests.support.diagnoses import arrive, import_rows, labels, listed
from tests.support.service import Service, json_lines
from tests.support.slides import Level
from worker.config.diagnosis_terms import DiagnosisTerms
from worker.review.diagnosis_import import Importer
from worker.review.diagnosis_rows import LAYOUT, read_entries
from worker.storage.database import Database
from worker.storage.diagnoses import Source
from worker.storage.identifiers import Identifiers

TERMS = {"malignant": ["Adenocarcinoma", "*/3"], "benign": ["8140/0", "benign*", "odd/3"]}
WITH_PATIENT = "accession,container_id,label,patient_id"


@pytest.fixture
def lab(tmp_path):
    lab = Service(tmp_path / "lab", diagnosis_terms=TERMS)
    yield lab
    lab.close()


# The scans as accession, barcode, patient and issuer; the rows; each scan's label; each diagnosis's standing.
STORIES = {
    "a case": ([("A", "1"), ("A", "2"), ("B", "3")], ["A,,benign"], ["benign", "benign", None], ["matched"]),
    "a slide": ([("A", "G1"), ("A", "G2")], [",G2,normal"], [None, "normal"], ["matched"]),
    "case and spaces": ([("S26-1 a",)], ["\u00a0s26–1  A\u200b ,,benign"], ["benign"], ["matched"]),
    "kept as text": (
        [("007",), ("008",)],
        ["'007,,benign", '"=""008""",,normal'],
        ["benign", "normal"],
        ["matched"] * 2,
    ),
    "lost zeros": ([("007",)], ["7,,benign"], ["benign"], ["zeros_restored"]),
    "added decimals": ([("7",)], ["7.0,,benign"], ["benign"], ["zeros_restored"]),
    "zeros that the scan lacks": ([("7",)], ["007,,benign"], [None], ["waiting"]),
    "exact zeros": ([("7",), ("07",)], ["7,,benign", "07,,normal"], ["benign", "normal"], ["matched"] * 2),
    "zeros in doubt": ([("07",), ("007",)], ["7,,benign"], [None, None], ["several_spellings"]),
    "two spellings disagree": ([("07",)], ["7,,benign", "07,,malignant"], [None], ["disputed"] * 2),
    "two patients": ([("A", "", "P-1"), ("A", "", "P-2")], ["A,,benign"], [None, None], ["several_patients"]),
    "two issuers": ([("A", "", "P", "X"), ("A", "", "P", "Y")], ["A,,benign"], [None, None], ["several_patients"]),
    "one issuer": ([("A", "", "P", "X"), ("A", "", "P")], ["A,,benign"], ["benign"] * 2, ["matched"]),
    "a barcode of two patients": ([("", "G", "1"), ("", "G", "2")], [",G,benign"], [None] * 2, ["several_patients"]),
    "a barcode of two cases": ([("A", "G"), ("B", "G")], [",G,benign"], [None, None], ["several_cases"]),
    "the accession decides": ([("A", "G"), ("B", "G")], ["B,G,benign"], [None, "benign"], ["matched"]),
    "the patient decides": (
        [("A", "", "P-1"), ("A", "", "P-2"), ("A", "", "")],
        ["A,,benign,P-1", "A,,malignant,P-2"],
        ["benign", "malignant", None],
        ["matched"] * 2,
    ),
    "another patient": ([("A",)], ["A,,benign,P-2"], [None], ["mismatch"]),
    "a harmless slide of a cancer": (
        [("A", "G1"), ("A", "G2")],
        ["A,,malignant", ",G1,benign"],
        ["benign", "malignant"],
        ["matched", "milder_than_case"],
    ),
    "a cancer in a harmless case": (
        [("A", "G1"), ("A", "G2")],
        ["A,,benign", ",G1,malignant"],
        [None, None],
        ["worse_than_case"] * 2,
    ),
}


@pytest.mark.parametrize("scans_first", [True, False], ids=["scans first", "diagnoses first"])
@pytest.mark.parametrize(("scans", "rows", "expected", "standings"), STORIES.values(), ids=STORIES)
def test_scans_and_diagnoses_meet_in_either_order(lab, scans, rows, expected, standings, scans_first):
    for scan in scans * scans_first:
        arrive(lab, *scan)
    import_rows(lab, *rows, header=WITH_PATIENT)
    for scan in scans * (not scans_first):
        arrive(lab, *scan)
    assert labels(lab) == expected
    assert listed(lab, "standing") == standings


@pytest.mark.parametrize(
    ("term", "label"),
    [(" MALIGNANT.", "malignant"), ("adenocarcinoma", "malignant"), ("8500/3", "malignant"), ("odd/3", "benign")],
)
def test_a_labs_terms_become_labels(lab, term, label):
    import_rows(lab, f"A,,{term}")
    assert listed(lab, "label") == [label]


def test_a_term_cannot_have_two_labels(lab):
    with pytest.raises(HistogateError, match="'polyp' cannot be both normal and benign"):
        lab.configure(diagnosis_terms={"normal": ["Polyp"], "benign": ["polyp"]})


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (["A,,no adenocarcinoma"], "nor in the setting diagnosis_terms"),
        (["A,,benign or 8140/3"], "makes its label benign and malignant"),
        (["A,,"], "Its label is empty"),
        ([",,benign"], "neither an accession nor a container_id"),
        (["1.23457E+11,,benign"], "rounded its accession to scientific notation"),
        (["A\0,,benign"], "cannot be printed"),
        (["A,,benign,more"], "more cells than the header"),
        (["A,,benign", "a,,malignant"], "conflicts with row 3, which says malignant"),
        (["A,,benign", "A,,tumor?"], "conflicts with row 3, which cannot be used"),
    ],
)
def test_a_row_in_doubt_is_refused_with_its_cause(lab, rows, words):
    assert words in import_rows(lab, *rows, "B,,normal")[0]["reason"]
    assert listed(lab, "accession") == ["B"]


@pytest.mark.parametrize("written", ["Jan-26", "01-Feb", "1/2/2026", "2026-01-02 00:00:00", '"1,234,567"'])
def test_an_unmatched_row_that_a_spreadsheet_reshaped_says_so(lab, written):
    assert "a spreadsheet made it" in import_rows(lab, f"{written},,benign")[0]["reason"]


def test_the_command_lists_what_needs_attention(lab, tmp_path):
    arrive(lab, "A")
    (tmp_path / "d.csv").write_text("Accession Number;Label\nA;benign\nB;benign\nC;what\n")
    done = lab.run("diagnoses", "import", tmp_path / "d.csv")
    assert [line.partition(".")[0] for line in done.stdout.splitlines()] == [
        "Row 3 ('B', 'benign') is recorded",
        "Row 4 ('C', 'what') is refused",
    ]
    assert done.exit_code == 1


def test_a_repeat_changes_nothing(lab):
    import_rows(lab, "A,,benign", "A,,benign")
    assert [row["effect"] for row in import_rows(lab, "a,,Benign")] == ["repeated"]
    assert listed(lab, "id", "all") == [1]


def test_a_later_file_does_not_correct_unasked(lab):
    arrive(lab, "A")
    import_rows(lab, "A,,benign")
    assert "--correct replaces that" in import_rows(lab, "A,,malignant")[0]["reason"]
    assert labels(lab) == ["benign"]


def test_a_correction_keeps_its_history(lab):
    arrive(lab, "A")
    import_rows(lab, "A,,benign")
    import_rows(lab, "A,,malignant", correct=True)
    assert labels(lab) == ["malignant"]
    assert listed(lab, "standing", "all") == ["replaced", "matched"]


def test_adding_the_patient_ends_a_conflict(lab):
    arrive(lab, "A", patient="P-1")
    arrive(lab, "A", patient="P-2")
    import_rows(lab, "A,,benign")
    import_rows(lab, "A,,benign,P-2", header=WITH_PATIENT)
    assert labels(lab) == [None, "benign"]


def test_withdrawing_one_side_of_a_conflict_lets_the_other_hold(lab):
    arrive(lab, "A", "G1")
    arrive(lab, "A", "G2")
    import_rows(lab, "A,,benign", ",G1,malignant")
    lab.run("diagnoses", "withdraw", 2)
    assert labels(lab) == ["benign", "benign"]
    assert listed(lab, "standing", "all") == ["matched", "withdrawn"]


@pytest.mark.parametrize(
    ("row", "correct", "label"),
    [("A,,benign", False, None), ("A,,benign", True, "benign"), ("A,,malignant", False, "malignant")],
)
def test_a_withdrawn_diagnosis_does_not_come_back_with_the_next_nights_file(lab, row, correct, label):
    arrive(lab, "A")
    import_rows(lab, "A,,benign")
    lab.run("diagnoses", "withdraw", 1)
    import_rows(lab, row, correct=correct)
    assert labels(lab) == [label]


@pytest.mark.parametrize(
    "text",
    [
        "Accession No;MRN;Diagnosis\nA;P-2;benign",
        "accession,patient_id,diagnosis,label\nA,P-2,no tumor seen,benign",
        "accession,barcode,container_id,label\nA,G1,G2,benign",
    ],
)
def test_the_columns_may_be_named_as_in_a_manifest(lab, text):
    arrive(lab, "A", "G1", "P-1")
    arrive(lab, "A", "G2", "P-2")
    import_rows(lab, header=text)
    assert labels(lab) == [None, "benign"]


def test_a_diagnosis_follows_the_version_that_is_picked(lab, tmp_path):
    level = Level()
    import_rows(lab, ",GLASS-1,benign")
    lab.take(level.save(tmp_path), level.copy(PatientID="P-2").save(tmp_path))
    assert labels(lab) == [None, None]
    lab.run("pick", 2)
    assert labels(lab) == [None, "benign"]


def test_the_audit_trail_has_the_import_and_no_identifier(lab):
    import_rows(lab, "SECRET,,benign", "SECRET-2,,what")
    assert [(row.kind, row.detail) for row in lab.rows("events")] == [
        ("import diagnoses", "Rows 2 to 3: 1 recorded, 1 refused.")
    ]


@pytest.mark.parametrize("few_slides", [0, 5000])
def test_results_can_be_filtered_by_diagnosis(service, database, monkeypatch, few_slides):
    monkeypatch.setattr("worker.results.search.FEW_SLIDES", few_slides)
    lab = service(**database)
    for accession in "ABC":
        arrive(lab, accession)
    import_rows(lab, "A,,benign", "B,,malignant")
    assert [one["id"] for one in json_lines(lab.run("results", "--json", "--diagnosis", "Malignant").stdout)] == [2]


def test_scans_and_diagnoses_that_arrive_together_still_meet(service, database):
    lab = service(**database)

    def diagnose(number):
        entries = read_entries(LAYOUT.parse(b"accession,label\nA%d,benign" % number, ""), DiagnosisTerms())
        Importer(lab.context.database, Source.API, "test").run(entries)

    with ThreadPoolExecutor(2) as pool:
        for number in range(20):
            both = pool.submit(diagnose, number), pool.submit(arrive, lab, f"A{number}")
            assert [task.exception() for task in both] == [None, None]
    assert labels(lab) == ["benign"] * 20


def test_the_upgrade_gives_stored_scans_the_keys_that_new_ones_get(tmp_path):
    database, written = Database(f"sqlite:///{tmp_path / 'old.db'}").upgrade("0004"), ["007", "S26–1  a", "7.0", ""]
    with database.write() as connection:
        for row_id, name in zip(itertools.count(1), written):
            given = {"id": row_id, "name": name}
            connection.execute(text("INSERT INTO studies VALUES (:id, '', '', '', :name)"), given)
            connection.execute(
                text(
                    "INSERT INTO slides (study_id, source, is_whole_slide, container_id, sender, received_at, "
                    "active_at, status, priority, deliver, unsettled, incomplete, suspicion) "
                    "VALUES (:id, '', 1, :name, '', '', '', 'receiving', 2, 1, 0, 0, 1)"
                ),
                given,
            )
    with database.upgrade().read() as connection:
        stored = connection.execute(text("SELECT accession_key, barcode_key FROM slide_diagnoses ORDER BY id")).all()
    assert stored == [(Identifiers(name).accession_key, Identifiers("", name).barcode_key) for name in written]
