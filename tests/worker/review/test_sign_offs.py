from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from tests.support.cases import Person, analyze, receive, slide
from tests.support.diagnoses import import_rows, labels, listed
from tests.support.service import Service
from worker.lifecycle.conflicts import hold
from worker.lifecycle.scans import receive_anew
from worker.storage.tables import now


@pytest.fixture
def lab(bare_lab):
    """One open case, A-1, with one benign slide."""
    slide(bare_lab)
    return bare_lab


@pytest.fixture
def ada(lab):
    return Person(lab, "Ada")


@pytest.fixture
def bo(lab):
    return Person(lab, "Bo")


def test_a_sign_off_closes_the_case_and_labels_its_slides(lab, ada):
    slide(lab)
    assert ada.sign_off(diagnosis="malignant", comment="Secret words").status_code == 204
    assert ada.listed() == []
    assert labels(lab) == ["malignant"] * 2
    assert listed(lab, "source") == ["sign_off"]
    assert [(row.slide_id, row.actor) for row in lab.rows("events") if row.kind == "sign off"] == [
        (1, "Ada"),
        (2, "Ada"),
    ]
    assert "Secret" not in repr(lab.rows("events"))


def test_a_case_without_any_identifier_gets_its_label(lab, ada):
    ada.sign_off(slide(lab, accession="", patient="", study=""))
    assert labels(lab) == [None, "benign"]


CHANGES = {"slide": slide, "result": lambda lab: analyze(lab, 1, "malignant")}


@pytest.mark.parametrize("change", CHANGES)
def test_what_came_meanwhile_is_not_signed_off(lab, ada, change):
    seen = ada.case()["seen"]
    CHANGES[change](lab)
    assert ada.sign_off(seen=seen).status_code == 409
    assert lab.rows("sign_offs") == []


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("closed_by", ["sign-off", "import"])
def test_a_closed_case_comes_back(lab, ada, closed_by, change):
    ada.sign_off() if closed_by == "sign-off" else import_rows(lab, "A-1,,benign")
    assert ada.listed() == []
    CHANGES[change](lab)
    assert ada.listed() == ["A-1"]


def test_a_later_slide_does_not_get_the_label_and_the_seen_one_keeps_it(lab, ada):
    ada.sign_off()
    analyze(lab, 1)
    slide(lab)
    assert labels(lab) == ["benign", None]


def test_replaced_images_lose_the_sign_off(lab, ada):
    ada.sign_off()
    with lab.context.database.write() as connection:
        receive_anew(connection, 1, study_id=1)
    assert ada.listed() == ["A-1"]
    assert labels(lab) == [None]


def test_a_diagnosis_that_came_first_closes_only_the_first_batch(lab, ada):
    import_rows(lab, "A-2,,benign")
    slide(lab, accession="A-2")
    slide(lab, accession="A-2")
    assert ada.listed() == ["A-1"]
    lab.change("diagnoses", recorded_at=now() - timedelta(3))
    lab.change("slides", received_at=now() - timedelta(2))
    slide(lab, accession="A-2")
    assert ada.listed() == ["A-1", "A-2"]


def test_a_withdrawn_diagnosis_opens_its_case(lab, ada):
    import_rows(lab, "A-1,,benign")
    lab.run("diagnoses", "withdraw", 1)
    assert ada.listed() == ["A-1"]


def test_a_slide_that_is_still_arriving_cannot_be_signed_off(lab, ada):
    receive(lab)
    assert "still arriving" in ada.sign_off().json()["detail"]


def test_a_repeat_does_nothing(lab, ada):
    seen = ada.case()["seen"]
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: ada.sign_off(seen=seen).status_code, range(3))) == {204}
    assert len(lab.rows("sign_offs")) == 1


def test_a_late_repeat_does_not_undo_a_reopening(ada):
    seen = ada.case()["seen"]
    ada.sign_off(seen=seen)
    ada.reopen()
    assert ada.sign_off(seen=seen).status_code == 409


def test_of_two_reviewers_at_once_one_signs_off(lab, ada, bo):
    seen = ada.case()["seen"]
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda person: person.sign_off(seen=seen).status_code, (ada, bo))) == [204, 409]
    assert len(lab.rows("diagnoses")) == 1


def test_slides_that_arrive_and_finish_at_once_make_one_true_case(lab, ada):
    slide(lab, "indeterminate", "A-0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda outcome: slide(lab, outcome, "A-2"), ["malignant", *["benign"] * 11]))
    assert [(case["accession"], case["analyzed_count"]) for case in ada.page()["cases"]] == [
        ("A-2", 12),
        ("A-0", 1),
        ("A-1", 1),
    ]


def test_a_taken_case_is_only_taken_over_knowingly(ada, bo):
    ada.post("take")
    assert bo.post("take").status_code == 409
    assert bo.sign_off().status_code == 409
    bo.post("hand-back")
    assert bo.case()["taken_by"] == "Ada"
    bo.post("take", params={"taken_from": "Ada"})
    assert bo.case()["taken_by"] == "Bo"


def test_reopening_withdraws_the_label_and_keeps_the_history(lab, ada, bo):
    ada.sign_off(comment="First thought")
    assert [bo.reopen().status_code for _ in range(2)] == [204, 204]
    assert ada.listed() == ["A-1"]
    assert labels(lab) == [None]
    assert [(one["comment"], one["ended_by"]) for one in ada.case()["sign_offs"]] == [("First thought", "Bo")]


def test_an_old_page_does_not_reopen_a_later_sign_off(ada, bo):
    ada.sign_off()
    seen = ada.case()["seen"]
    bo.reopen()
    bo.sign_off()
    assert ada.reopen(seen=seen).status_code == 409


def test_a_diagnosed_case_can_be_reopened(lab, ada):
    import_rows(lab, "A-1,,benign")
    ada.reopen()
    assert ada.listed() == ["A-1"]
    assert labels(lab) == ["benign"]


@pytest.mark.parametrize("first", ["lab", "reviewer"])
def test_the_labs_diagnosis_goes_first_and_the_sign_off_is_not_lost(lab, ada, first):
    steps = [lambda: import_rows(lab, "A-1,,malignant"), ada.sign_off]
    for step in steps if first == "lab" else steps[::-1]:
        step()
    assert labels(lab) == ["malignant"]
    assert listed(lab, "standing", "conflicting") == ["overruled"]
    assert "goes before it" in ada.client.get("/slides/1/case").text
    lab.run("diagnoses", "withdraw", 1 if first == "lab" else 2)
    assert labels(lab) == ["benign"]


def test_another_import_for_the_case_leaves_the_signed_label(lab, ada):
    slide(lab, barcode="G-2")
    ada.sign_off(diagnosis="malignant")
    import_rows(lab, "A-1,G-2,benign")
    assert labels(lab) == ["malignant", "benign"]


def test_a_slip_is_refused(ada):
    for given, words in [
        ({"agrees": None}, "whether you agree"),
        ({"agrees": True, "diagnosis": "malignant"}, "says otherwise"),
        ({"diagnosis": "cancer"}, "diagnosis"),
        ({"comment": "x" * 4001}, "4000"),
    ]:
        assert words in ada.sign_off(**given).json()["detail"]


def test_a_viewer_only_looks(lab):
    viewer = Person(lab, "Vi", "viewer")
    answers = [viewer.sign_off(), viewer.reopen(), viewer.post("take"), viewer.client.post("/slides/1/case/sign-off")]
    assert {answer.status_code for answer in answers} == {403}


def test_an_erasure_leaves_no_sign_off_and_nothing_to_search(lab, ada):
    ada.sign_off()
    erased = slide(lab, accession="", barcode="zqxjv", patient="P-2", name="Wvkyq")
    ada.sign_off(erased, comment="kjhqz")
    ada.reopen(erased)
    ada.sign_off(erased, comment="kjhqz again")
    lab.run("erase", "--slide", erased, "--yes")
    tables = ("cases", "case_texts", "slide_cases", "sign_offs", "signed_slides", "diagnoses")
    assert {table: len(lab.rows(table)) for table in tables} == dict.fromkeys(tables, 1)
    assert ada.listed(q="doe") == ["A-1"]
    stored = b"".join(path.read_bytes() for path in lab.settings.data_dir.glob("histogate.db*"))
    assert [part for part in (b"zqx", b"qxj", b"xjv", b"vky", b"kyq", b"kjhqz") if part in stored] == []


def test_erasing_its_first_slide_leaves_the_rest_of_the_case(lab, ada):
    slide(lab, barcode="KEPT")
    ada.sign_off()
    lab.run("erase", "--slide", 1, "--yes")
    assert [(case["id"], case["diagnosis"]) for case in ada.page(view="closed", q="kept")["cases"]] == [(2, "benign")]


def test_a_backup_carries_sign_offs_and_the_search(lab, ada, postgres_server, tmp_path):
    ada.sign_off(comment="Kept")
    lab.run("db", "backup", tmp_path / "backup")
    other_kind = postgres_server.new_database() if lab.context.database.is_sqlite else None
    with closing(Service(tmp_path / "new", database_url=other_kind)) as new:
        new.run("db", "restore", tmp_path / "backup")
        bo = Person(new, "Bo")
        assert bo.case() == ada.case()
        assert bo.listed(q="doe", view="closed") == ["A-1"]
        assert bo.sign_off(slide(new)).status_code == 204


def test_a_sign_off_is_refused_if_another_patients_version_was_held_against_the_slide_meanwhile(bare_lab):
    ada, first = Person(bare_lab, "Ada"), slide(bare_lab, "malignant")
    seen, held = ada.case()["seen"], receive(bare_lab, "other", patient="P-2")
    with bare_lab.context.database.write() as connection:
        hold(connection, held, first)
    assert ada.sign_off(seen=seen).status_code == 409


def test_nobody_agrees_with_another_finding_than_their_page_showed(bare_lab):
    ada, first = Person(bare_lab, "Ada"), slide(bare_lab, "benign")
    seen = ada.case()["seen"]
    analyze(bare_lab, first, "failed")
    assert ada.sign_off(seen=seen, agrees=True).status_code == 409
