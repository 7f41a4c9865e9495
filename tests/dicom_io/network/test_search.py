from datetime import date
from fnmatch import fnmatchcase

import pytest

from dicom_io.network.search import Query, Search
from tests.support.slides import item


class Capped:
    def __init__(self, studies, cap):
        self.studies, self.cap, self.query_count = studies, cap, 0

    def find(self, _level, keys):
        def in_range(keyword, own):
            low, _, high = keys[keyword].partition("-")
            return not keys[keyword] or low <= own <= high

        self.query_count += 1
        return [
            item(StudyInstanceUID=f"1.{index}")
            for index, (day, time, patient) in enumerate(self.studies)
            if in_range("StudyDate", day)
            and in_range("StudyTime", time)
            and fnmatchcase(patient, keys["PatientID"] or "*")
        ][: self.cap]


SPREADS = {
    "over days": [(f"202{n % 5}01{n % 28 + 1:02}", "", "P") for n in range(60)],
    "within a day": [("20240101", f"09{n:02}00", "P") for n in range(60)],
    "at one moment": [("20240101", "090000", f"P-{n}") for n in range(60)],
    "undated": [("", "", f"P-{n}") for n in range(60)],
    "undated after the cap": [(f"202401{n + 1:02}" if n < 20 else "", "", f"P-{n}") for n in range(60)],
}


@pytest.mark.parametrize("cap", [7, 60, 1000])
@pytest.mark.parametrize("spread", SPREADS)
def test_every_study_is_found_whatever_the_cap(spread, cap):
    search = Search(Capped(SPREADS[spread], cap))
    assert len(search.studies(Query())) == 60
    assert search.doubts == []


def test_an_archive_without_a_cap_is_asked_little():
    archive = Capped(SPREADS["over days"], 1000)
    assert len(Search(archive).studies(Query(date(2021, 1, 1), date(2024, 12, 31)))) == 48
    assert archive.query_count == 3


def test_what_cannot_be_narrowed_below_the_cap_is_reported():
    search = Search(Capped([("20240101", "090000", "P")] * 20 + SPREADS["over days"], 7))
    search.studies(Query())
    assert "some may be missing" in search.doubts[0]
