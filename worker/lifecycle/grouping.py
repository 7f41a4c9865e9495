"""Which scans make one case. The order of their arrival plays no part."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from dicom_io.header import plain_name


@dataclass(frozen=True)
class Filing:
    """Whose a scan is, and the case that it has been in so far."""

    id: int
    study_uid: str
    patient_id: str
    patient_name: str
    accession: str
    container_id: str
    issuer: str
    case_id: int | None

    @property
    def links(self) -> list[tuple[str, str, str]]:
        """Each is a column, a patient ID and a value. Without a patient ID, nothing says that two studies are one's."""
        values = {"study_uid": self.study_uid, "accession": self.patient_id and self.accession}
        return [(name, self.patient_id, value) for name, value in values.items() if value]


def group_into_cases(scans: Iterable[Filing]) -> Iterator[list[Filing]]:
    """It needs every scan that shares a link with one of them. Each case is in the order of arrival."""
    for related in _connected(scans, lambda scan: scan.links):
        for of_issuer in _by_issuer(related):
            is_disputed = len({plain_name(scan.patient_name) for scan in of_issuer} - {""}) > 1
            yield from _connected(of_issuer, _links_by_name if is_disputed else lambda scan: scan.links)


def _by_issuer(related: list[Filing]) -> list[list[Filing]]:
    """A scan that states nothing agrees with the others only if those agree among themselves."""
    issuers = {scan.issuer for scan in related}
    if len(issuers - {""}) <= 1:
        return [related]
    return [[scan for scan in related if scan.issuer == issuer] for issuer in issuers]


def _links_by_name(scan: Filing) -> Sequence[Hashable]:
    """One study stays together, however its names are written."""
    return [(link, plain_name(scan.patient_name) if link[0] == "accession" else "") for link in scan.links]


def _connected(scans: Iterable[Filing], links_of: Callable[[Filing], Sequence[Hashable]]) -> Iterator[list[Filing]]:
    left = {scan.id: scan for scan in scans}
    sharing: dict[Hashable, list[int]] = {}
    for scan in left.values():
        for link in links_of(scan):
            sharing.setdefault(link, []).append(scan.id)
    while left:
        group = [left.popitem()[1]]
        for scan in group:
            linked = (own for link in links_of(scan) for own in sharing.pop(link, ()))
            group += [left.pop(own) for own in linked if own in left]
        yield sorted(group, key=lambda scan: scan.id)
