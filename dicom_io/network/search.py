"""Finds every matching study and series, also in an archive that caps its answers without saying so."""

import string
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NamedTuple, Self

from dicom_io.header import count, text
from dicom_io.network.archives import Archive, Keys
from dicom_io.network.errors import PeerError, RefusedError

EARLIEST, LATEST = date(1900, 1, 1), date(2100, 1, 1)
WHOLE_DAY_S = (0, 86399)
ID_LETTERS = string.digits + string.ascii_letters + "-_.:/"
MAX_ID_LENGTH = 64


class Series(NamedTuple):
    study_uid: str
    series_uid: str
    instance_count: int | None


@dataclass(frozen=True)
class Query:
    since: date | None = None
    until: date | None = None
    accession: str = ""
    patient_id: str = ""
    seconds: tuple[int, int] = WHOLE_DAY_S

    def keys(self) -> Keys:
        times = "-".join(f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}" for second in self.seconds)
        return {
            "StudyInstanceUID": "",
            "NumberOfStudyRelatedSeries": "",
            "StudyDate": f"{self.since or EARLIEST:%Y%m%d}-{self.until or LATEST:%Y%m%d}"
            if self.since or self.until
            else "",
            "StudyTime": "" if self.seconds == WHOLE_DAY_S else times,
            "AccessionNumber": self.accession,
            "PatientID": self.patient_id,
        }

    def by_date(self) -> list[Self]:
        since, until = self.since or EARLIEST, self.until or LATEST
        if since < until:
            middle = since.toordinal() + (until - since).days // 2
            return [
                replace(self, since=since, until=date.fromordinal(middle)),
                replace(self, since=date.fromordinal(middle + 1), until=until),
            ]
        return []

    def by_time(self) -> list[Self]:
        first, last = self.seconds
        middle = (first + last) // 2
        return (
            [replace(self, seconds=(first, middle)), replace(self, seconds=(middle + 1, last))] if first < last else []
        )

    def by_patient(self) -> list[Self]:
        prefix = self.patient_id.removesuffix("*")
        if prefix == self.patient_id != "" or len(prefix) >= MAX_ID_LENGTH:
            return []
        return [
            replace(self, patient_id=wanted)
            for wanted in (prefix, *(f"{prefix}{letter}*" for letter in ID_LETTERS))
            if wanted
        ]


@dataclass
class Search:
    archive: Archive
    # What may have been cut off, in words for the operator.
    doubts: list[str] = field(default_factory=list)
    _studies: dict[str, int] = field(default_factory=dict)
    _longest_answer: int = 0

    def studies(self, query: Query) -> list[str]:
        unresolved = self._collect(query)[1]
        # An answer that could not be narrowed is only suspect if the archive has shown a cap.
        if unresolved and len(self._studies) > self._longest_answer:
            self.doubts.append(
                f"The archive answers with at most {self._longest_answer} studies, and some may be missing."
            )
        return list(self._studies)

    def series(self, study_uid: str, modalities: Collection[str]) -> Iterator[Series]:
        keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": "", "Modality": ""}
        found = {
            text(m, "SeriesInstanceUID"): m
            for m in self.archive.find("SERIES", keys | {"NumberOfSeriesRelatedInstances": ""})
        }
        if len(found) < self._studies[study_uid]:
            # Instances usually have a cap of their own, and each names its series.
            with suppress(PeerError):
                found = {
                    text(m, "SeriesInstanceUID"): m for m in self.archive.find("IMAGE", keys | {"SOPInstanceUID": ""})
                } | found
        if len(found) < self._studies[study_uid]:
            self.doubts.append(f"The archive listed only {len(found)} of a study's {self._studies[study_uid]} series.")
        for series_uid, match in found.items():
            if text(match, "Modality") in modalities:
                yield Series(study_uid, series_uid, count(match, "NumberOfSeriesRelatedInstances") or None)

    def _collect(self, query: Query) -> tuple[set[str], bool]:
        """An answer shorter than the longest one seen cannot have met a cap. Any other is asked again in parts.

        Returns the studies, and whether some part could not be narrowed further.
        """
        matches = self.archive.find("STUDY", query.keys())
        own = {text(match, "StudyInstanceUID"): count(match, "NumberOfStudyRelatedSeries") for match in matches}
        self._studies |= own
        self._longest_answer = max(self._longest_answer, len(matches))
        found = set(own)
        if len(matches) < max(self._longest_answer, 2):
            return found, False
        if not query.patient_id.endswith("*") and query.by_date():
            in_parts, unresolved = self._collect_all(query.by_date())
            found |= in_parts
            # Studies without a date match no range. Behind a proven cap, they are sought by patient too.
            may_hide_undated = len(found) > len(own) and not (query.since or query.until) and query.by_patient()
            if in_parts >= own.keys() and not may_hide_undated:
                return found, unresolved
        # Time comes last, because Orthanc compares it only after applying its cap.
        in_parts, unresolved = self._collect_all(query.by_patient() or query.by_time())
        return found | in_parts, unresolved or not in_parts >= own.keys()

    def _collect_all(self, parts: list[Query]) -> tuple[set[str], bool]:
        try:
            outcomes = [self._collect(part) for part in parts]
        except RefusedError:
            # We chose this key, not the user, so an archive that lacks it only cannot be narrowed this way.
            return set(), True
        return {study for studies, _ in outcomes for study in studies}, any(unresolved for _, unresolved in outcomes)
