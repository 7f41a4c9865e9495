"""Whichever plan a search takes, it finds what a plain comparison of every slide would."""

import random
from datetime import timedelta

import pytest
from sqlalchemy import insert

from worker.results import search
from worker.results.filters import Filters
from worker.storage.states import Status
from worker.storage.tables import SUSPICION_OF_VERDICT, now, scans, studies

TODAY = now().astimezone().date()
CHOICES = {
    "patient": ["P1"],
    "barcode": ["G0"],
    "since": [TODAY - timedelta(3)],
    "until": [TODAY - timedelta(2)],
    "status": ["analyzed", "skipped"],
    "verdict": ["benign", "indeterminate", "malignant"],
    "anomalous": [False, True],
    "needs_rescan": [False, True],
    "min_score": [0, 0.3, 1],
    "sender": ["A", "B", "none"],
    "model": ["old", "new", "new@2", "none"],
}


def fill(connection, chance):
    for number in (1, 2):
        connection.execute(insert(studies), dict.fromkeys(studies.c.keys()[1:], f"P{number}"))
    for slide_id in range(1, 121):
        plain = {"source": "1", "is_whole_slide": True, "priority": 2, "deliver": True}
        varied = {"study_id": slide_id % 2 + 1, "container_id": f"G{slide_id % 3}", "sender": chance.choice("AB")}
        received_at = now().replace(second=0, microsecond=chance.choice([0, 999_999])) - timedelta(chance.randrange(6))
        found = {name: chance.choice(CHOICES[name]) for name in ("verdict", "anomalous", "needs_rescan")}
        found |= {"score": chance.choice([None, 0, 0.3, 0.7, 1]), "model": chance.choice(["old@0", "new@1", "new@2"])}
        status = chance.choice([Status.ANALYZED] * 4 + [Status.SKIPPED, Status.FAILED])
        found |= {"result_id": slide_id, "suspicion": SUSPICION_OF_VERDICT[found["verdict"]] + (found["score"] or 0)}
        outcome = found if status == Status.ANALYZED else {"suspicion": -1 if status == Status.SKIPPED else 2}
        state = {"status": status, "state": status, "received_at": received_at}
        connection.execute(insert(scans), plain | varied | state | outcome)


def matches(slide, name, wanted):
    day = slide.received_at.astimezone().date()
    return {
        "patient": lambda: f"P{slide.study_id}" == wanted,
        "barcode": lambda: slide.container_id == wanted,
        "since": lambda: day >= wanted,
        "until": lambda: day <= wanted,
        "min_score": lambda: slide.score is not None and slide.score >= wanted,
        "model": lambda: slide.model and wanted in (slide.model, slide.model[:3]),
    }.get(name, lambda: getattr(slide, name) == wanted)()


@pytest.mark.parametrize("few_slides", [0, 5000], ids=["walking", "sorting"])
def test_every_plan_finds_the_same_slides(service, database, monkeypatch, few_slides):
    monkeypatch.setattr(search, "FEW_SLIDES", few_slides)
    lab, chance = service(**database), random.Random(0)
    with lab.context.database.write() as connection:
        fill(connection, chance)
    everything, found_count = lab.rows("slides"), 0
    with lab.context.database.read() as connection:
        for _ in range(150):
            given = {name: chance.choice(CHOICES[name]) for name in chance.sample(list(CHOICES), chance.randrange(4))}
            order = chance.choice(["suspicion", "newest", "oldest"])
            expected = sorted(
                (slide for slide in everything if all(matches(slide, *pair) for pair in given.items())),
                key=lambda slide, order=order: (
                    slide.suspicion if order == "suspicion" else slide.received_at,
                    slide.id,
                ),
                reverse=order != "oldest",
            )
            found, cursor = [], ""
            while cursor is not None:
                page, cursor = search.find_ids(connection, Filters(**given, order=order), 17, cursor)
                found += page
            assert found == [slide.id for slide in expected], (given, order)
            found_count += len(found)
    assert found_count > 3000
