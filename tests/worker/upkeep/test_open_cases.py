"""Slides of open cases outlive `retention_days`, while the disk allows."""

import shutil
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.support.cases import Person, analyze, slide
from tests.support.slides import still
from worker.storage.tables import now
from worker.upkeep.retention import purge


@pytest.fixture
def lab(bare_lab, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e12))
    return bare_lab


def age(lab, days):
    lab.change("slides", finished_at=now() - timedelta(days), active_at=now() - timedelta(days))


def purged(lab):
    purge(lab.context)
    return [row.id for row in lab.rows("slides") if row.purged_at]


def test_only_the_closed_case_is_purged(lab):
    slide(lab, accession="open")
    Person(lab, "Ada").sign_off(slide(lab, accession="closed"))
    age(lab, 15)
    assert purged(lab) == [2]


@pytest.mark.parametrize(
    ("settings", "days", "expected"),
    [({}, 61, [1]), ({"retention_days": 0}, 1, [1]), ({"retention_days": 0, "open_case_days": 2}, 1, [])],
)
def test_an_open_case_is_kept_up_to_its_limit(lab, settings, days, expected):
    lab.configure(**settings)
    slide(lab)
    age(lab, days)
    assert purged(lab) == expected


def test_a_short_disk_takes_only_as_many_as_it_needs(lab, monkeypatch, tmp_path):
    lab.take(*(still(tmp_path, seed) for seed in range(3)))
    for slide_id in (1, 2, 3):
        analyze(lab, slide_id)
    age(lab, 15)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e12 if len(lab.spooled()) < 3 else 1e9))
    assert len(purged(lab)) == 1


def test_the_listener_makes_room_without_a_worker(bare_lab, tmp_path):
    bare_lab.take(still(tmp_path))
    analyze(bare_lab, 1)
    age(bare_lab, 15)
    bare_lab.configure(min_free_gb=shutil.disk_usage(tmp_path).free / 1e9 / 2)
    bare_lab.start("listen")
    assert bare_lab.until(lambda: not bare_lab.spooled())
