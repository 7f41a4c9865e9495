import csv
import re
import time
from datetime import UTC, datetime
from html import unescape

import pytest

from tests.support.cases import Person, analyze, forwarded_summary, receive, slide
from worker.lifecycle.conflicts import hold
from worker.lifecycle.deliveries import hold_for_review
from worker.operating.actions import act
from worker.results import worklist
from worker.upkeep.erasure import Wanted, erase, plan


@pytest.fixture
def lab(bare_lab):
    return bare_lab


@pytest.fixture
def ada(lab):
    return Person(lab, "Ada")


def test_cases_come_in_the_order_of_their_urgency(lab, ada):
    slide(lab, "benign", "benign")
    slide(lab, "queued", "unfinished")
    slide(lab, "indeterminate", "indeterminate")
    slide(lab, "failed", "failed")
    analyze(lab, receive(lab, "rescan"), "indeterminate", needs_rescan=True)
    for name, distance in (("anomalous", 3), ("very anomalous", 9)):
        analyze(lab, receive(lab, name), "indeterminate", malignancy=0.01, anomalous=True, anomaly_score=distance)
    for outcome in ("benign", "malignant"):
        slide(lab, outcome, "malignant")
    analyze(lab, receive(lab, "urgent by rule"), "benign", priority="urgent")
    act(lab.context, "urgent", slide(lab, "queued", "marked urgent"), "test")
    assert ada.listed() == [
        *("marked urgent", "urgent by rule", "malignant", "very anomalous", "anomalous"),
        *("failed", "rescan", "indeterminate", "unfinished", "benign"),
    ]


@pytest.mark.parametrize("query", [{}, {"verdict": "indeterminate"}])
def test_the_most_suspicious_slide_may_be_an_anomalous_one(lab, ada, query):
    analyze(lab, receive(lab), "indeterminate", malignancy=0.1, anomalous=True, anomaly_score=3)
    analyze(lab, receive(lab), "indeterminate", malignancy=0.6, anomalous=False)
    assert [record["id"] for record in ada.client.get("/api/results", params=query).json()["results"]] == [1, 2]


def test_a_high_score_without_a_verdict_comes_before_failures_and_slight_anomalies(lab, ada):
    slide(lab, "failed", "failed")
    analyze(lab, receive(lab, "anomalous"), "indeterminate", malignancy=0.1, anomalous=True, anomaly_score=2.1)
    analyze(lab, receive(lab, "suspicious"), "indeterminate", malignancy=0.72, anomalous=False)
    assert ada.listed() == ["suspicious", "anomalous", "failed"]


def test_a_row_shows_the_highest_score_of_its_case(lab, ada):
    analyze(lab, receive(lab), "indeterminate", malignancy=0.1, anomalous=True, anomaly_score=9)
    analyze(lab, receive(lab), "indeterminate", malignancy=0.7, anomalous=False)
    assert ada.case()["malignancy"] == 0.7


def test_a_case_ranks_as_held_while_another_patients_version_is_held_against_it(lab, ada):
    slide(lab, "indeterminate", "other")
    first, held = slide(lab, "benign", "contested"), receive(lab, "held", patient="P-2")
    with lab.context.database.write() as connection:
        hold(connection, held, first)
    assert ada.listed() == ["contested", "held", "other"]
    act(lab.context, "discard", held, "test")
    assert ada.listed() == ["other", "contested"]


def test_a_case_ranks_as_before_once_the_version_held_against_it_is_erased(lab, ada):
    slide(lab, "indeterminate", "other")
    first, held = slide(lab, "benign", "contested"), receive(lab, "held", patient="P-2")
    with lab.context.database.write() as connection:
        hold(connection, held, first)
    erase(lab.context, plan(lab.context, Wanted(patient_id="P-2")), "test")
    assert ada.listed() == ["other", "contested"]


@pytest.mark.parametrize("page", ["/slides/1", "/slides/1/case"])
def test_a_doubt_stands_beside_every_button_that_releases_the_report(lab, ada, page):
    lab.configure(destinations=[{"name": "pacs", "address": "PACS@127.0.0.1:1", "needs_release": True}])
    slide(lab)
    with lab.context.database.write() as connection:
        hold_for_review(connection, 1, "Whose is it?")
    assert "in doubt. Whose is it?" in ada.client.get(page).text


def test_a_case_is_benign_only_while_none_of_its_slides_is_in_doubt(lab, ada):
    for name in ("skipped", "queued", "failed", "receiving", "again", "failed again", "contested"):
        first = slide(lab, "benign", name)
        if name == "receiving":
            receive(lab, name)
        elif name.endswith("again"):
            analyze(lab, first, "queued" if name == "again" else "failed")
        elif name == "contested":
            held = receive(lab, "held", patient="P-2")
            with lab.context.database.write() as connection:
                hold(connection, held, first)
        else:
            slide(lab, name, name)
    assert [case["accession"] for case in ada.page()["cases"] if case["finding"] == "benign"] == ["skipped"]


def test_a_row_counts_the_slides_and_shows_the_worst(lab, ada):
    for outcome in ("benign", "malignant", "failed", "queued"):
        slide(lab, outcome)
    (case,) = ada.page()["cases"]
    expected = {"slide_count": 4, "analyzed_count": 2, "failed_count": 1, "unfinished_count": 1, "worst_slide_id": 2}
    assert {name: case[name] for name in expected} == expected


def test_a_summary_that_comes_back_does_not_reopen_its_case(lab, ada, tmp_path):
    ada.sign_off(slide(lab))
    forwarded_summary(lab, tmp_path)
    assert ada.listed() == []


def test_what_is_no_microscopy_image_is_not_shown_as_a_slide_of_its_case(lab, ada, tmp_path):
    slide(lab)
    forwarded_summary(lab, tmp_path)
    page = ada.client.get("/slides/1/case").text
    assert "1 of 1 slides analyzed" in page
    assert page.count('class="thumbnail"') == 1
    assert 'href="/slides/2"' in page


def test_a_slide_that_links_two_cases_makes_them_one(lab, ada):
    receive(lab, "A-1", study="1.1")
    receive(lab, "", study="1.2")
    ada.post("take", 1)
    receive(lab, "A-1", study="1.2")
    assert [(case["slide_count"], case["taken_by"]) for case in ada.page()["cases"]] == [(3, "Ada")]


def test_a_search_finds_any_part_in_any_case_and_takes_all_text_as_text(lab, ada):
    receive(lab, "S27-001234", "GL_77/b", "P 0815", "Müller^Jörg")
    receive(lab, "S27-005678", "GLx77", "50%", "O'Brien^Li")
    receive(lab, 'Q"7', "", "a\\b", "Søren=山田^太郎")
    first, second, third = ["S27-001234"], ["S27-005678"], ['Q"7']
    expected = {
        **dict.fromkeys(["ÜLLE", "muller", "Mu\u0308ller", "jörg, MÜLLER", "müller^j", "0123", "081"], first),
        **dict.fromkeys(["l_7", "_", "77/B", " s27\u2011001 "], first),
        **dict.fromkeys(["%", "50%", "o'b", "O\u2019Brien", "li", "li s27"], second),
        **dict.fromkeys(['"', 'q"7', "\\", "soren", "山田"], third),
        "s27-00": first + second,
        **{typed: [] for typed in ["s*", "S27%4", "müller brien", "' OR 1=1 --", "NEAR(a b)", "words:mul", "^", '"""']},
    }
    assert {typed: ada.listed(q=typed) for typed in expected} == expected


def test_a_search_finds_a_closed_case_by_a_slide_that_came_later(lab, ada):
    slide(lab, barcode="FIRST")
    slide(lab, barcode="SECOND")
    ada.sign_off()
    assert ada.listed(q="econ") == ["A-1"]


def test_a_search_says_that_it_was_cut(lab, ada, monkeypatch):
    monkeypatch.setattr(worklist, "MAX_MATCHES", 2)
    for number in range(3):
        receive(lab, f"A-{number}")
    assert ada.listed(q="doe") == ["A-1", "A-2"]
    assert "Too many cases match" in ada.client.get("/?q=doe").text


def test_next_and_previous_walk_every_case_once(lab, ada):
    for number in range(5):
        receive(lab, str(number))
    pages = [ada.page(limit=2)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(ada.page(limit=2, after=cursor))
    assert [case["accession"] for page in pages for case in page["cases"]] == list("01234")
    assert {page["total"] for page in pages} == {5}
    assert [ada.page(limit=2, before=page["previous_cursor"]) for page in pages[1:]] == pages[:-1]


def test_the_list_of_slides_has_previous_too(lab, ada):
    def follow(page, way):
        return ada.client.get(unescape(re.search(rf'rel="{way}" href="(.*?)"', page)[1])).text

    for number in range(7):
        receive(lab, str(number))
    pages = [ada.client.get("/slides?limit=2&order=newest").text]
    while 'rel="next"' in pages[-1]:
        pages.append(follow(pages[-1], "next"))
    assert len(pages) == 4
    assert [follow(page, "prev") for page in pages[1:]] == pages[:-1]


def test_each_view_has_its_cases(lab, ada):
    analyze(lab, receive(lab, "two tissues"), tissue="Colon")
    analyze(lab, receive(lab, "two tissues"), tissue="skin")
    analyze(lab, receive(lab, "rescan", "G-1"), tissue="colon", needs_rescan=True)
    for needs_rescan in (True, False):
        analyze(lab, receive(lab, "rescanned", "G-2"), needs_rescan=needs_rescan)
    ada.post("take", slide(lab, accession="mine"))
    Person(lab, "Bo").post("take", slide(lab, accession="Bo's"))
    lab.configure(destinations=[{"name": "pacs", "address": "PACS@127.0.0.1:1", "needs_release": True}])
    ada.sign_off(slide(lab, accession="release"))
    views = {view: ada.listed(view=view) for view in ("mine", "rescan", "release", "closed")}
    assert views == {"mine": ["mine"], "rescan": ["rescan"], "release": ["release"], "closed": ["release"]}
    assert ada.listed(tissue="COLON") == ["rescan", "two tissues"]
    assert ada.listed(tissue="skin") == ["two tissues"]


def test_a_long_backlog_to_release_shows_its_oldest_and_says_so(lab, ada, monkeypatch):
    monkeypatch.setattr(worklist, "MAX_TO_RELEASE", 2)
    lab.configure(destinations=[{"name": "pacs", "address": "PACS@127.0.0.1:1", "needs_release": True}])
    for number in range(3):
        slide(lab, accession=str(number))
    assert ada.listed(view="release") == ["0", "1"]
    assert "More follow" in ada.client.get("/?view=release").text


def test_a_bad_query_names_its_cause(ada):
    causes = {"view=x": "view", "after=nan_1": "cursor", "before=x": "cursor", "q=%00": "null", "q=" + "x" * 201: "200"}
    for query, cause in causes.items():
        assert cause in ada.client.get(f"/api/cases?{query}").json()["detail"]
        assert ada.client.get(f"/?{query}").status_code == 400


@pytest.fixture
def _in_auckland():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "NZST-12")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_in_auckland")
def test_an_export_shows_the_day_that_the_filter_took(lab, ada):
    slide(lab)
    lab.change("slides", received_at=datetime(2026, 3, 1, 20, tzinfo=UTC))
    export = "/api/results/export?since=2026-03-02&until=2026-03-02"
    (row,) = csv.DictReader(ada.client.get(export).text.splitlines())
    assert row["received_at"] == "2026-03-02T08:00:00+12:00"
    assert ada.client.get(f"{export}&format=jsonl").json()["received_at"] == row["received_at"]
