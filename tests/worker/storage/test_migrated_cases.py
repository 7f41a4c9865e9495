"""The migration makes the same cases as the service does."""

import random
from datetime import timedelta

import pytest
from sqlalchemy import text

from tests.support.cases import Person, analyze, forwarded_summary, receive, slide
from worker.lifecycle.conflicts import hold
from worker.storage.tables import now

DERIVED = ("cases", "case_texts", "slide_cases")


def migrate_again(lab):
    statements = [
        "DROP INDEX slide_diagnoses_signed",
        "ALTER TABLE slide_diagnoses DROP COLUMN signed_id",
        *(f"DROP TABLE {name}" for name in (*DERIVED, "signed_slides", "sign_offs")),
        "DROP TABLE IF EXISTS case_texts_index",
        "UPDATE slides SET suspicion = 2 + score WHERE verdict = 'indeterminate'",
        "UPDATE alembic_version SET version_num = '0007'",
    ]
    with lab.context.database.write() as connection:
        for statement in statements:
            connection.execute(text(statement))
    lab.context.database.upgrade("0008")


def test_any_scans_are_grouped_ranked_and_indexed_alike(bare_lab, tmp_path):
    choose = random.Random(0).choice
    for number in range(80):
        who = {
            "accession": choose(["", "A\u20131", "A-2", "A-3"]),
            "barcode": choose(["", f"G{number}"]),
            "patient": choose(["", "P", "Q", "R", "S"]),
            "name": choose(["", "Weiß^Jørn", "WEISS^JØRN^", "Weiß^Jørn", "Müller"]),
            "study": choose(["", "1.1", "1.2", None, None]),
            "issuer": choose([""] * 6 + ["X", "X", "Y"]),
        }
        outcome = choose(["malignant", "indeterminate", "benign", "benign", "queued", "failed", "skipped"])
        found = {"tissue": choose([None, "Colon", "skin; colon"]), "needs_rescan": choose([None, False, False, True])}
        found |= {"anomalous": outcome == "indeterminate" and choose([True, False]), "anomaly_score": choose([2.5, 7])}
        found["malignancy"] = choose([0.1, 0.5, 0.8])
        analyze(bare_lab, receive(bare_lab, **who), outcome, choose(["normal"] * 9 + ["urgent"]), **found)
    contested, held = slide(bare_lab, patient="T"), receive(bare_lab, patient="U")
    with bare_lab.context.database.write() as connection:
        hold(connection, held, contested)
    slide(bare_lab, patient="V")
    forwarded_summary(bare_lab, tmp_path, patient="V")
    before = {name: [pytest.approx(tuple(row)) for row in bare_lab.rows(name)] for name in DERIVED}
    migrate_again(bare_lab)
    assert 10 < len(before["cases"]) < 70
    assert {name: list(map(tuple, bare_lab.rows(name))) for name in DERIVED} == before


def test_cases_that_were_purged_long_ago_start_closed(bare_lab):
    slide(bare_lab, "malignant", "old")
    bare_lab.change("slides", purged_at=now(), finished_at=now() - timedelta(31))
    slide(bare_lab, "benign", "new")
    migrate_again(bare_lab)
    ada = Person(bare_lab, "Ada")
    assert ada.listed() == ["new"]
    assert ada.listed(q="old") == ["old"]
    analyze(bare_lab, 1, "malignant")
    assert ada.listed() == ["old", "new"]
