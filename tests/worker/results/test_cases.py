import pytest

from tests.support.slides import still
from worker.results.cases import load_case
from worker.upkeep.retention import purge

SAME = {"PatientID": "P", "PatientName": "Doe^Jo", "AccessionNumber": "A"}


def members(site, slide_id=1):
    return sorted(record["id"] for record in load_case(site.site, slide_id)["slides"])


def test_a_case_follows_its_worst_slide_in_any_study(service, database, tmp_path):
    site = service(**database)
    site.take(still(tmp_path, 1, **SAME), still(tmp_path, 2, lesion=True, **SAME))
    assert len({record["study_uid"] for record in site.work()}) == 2
    assert [load_case(site.site, slide_id)["finding"] for slide_id in (1, 2)] == ["malignant"] * 2


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"PatientName": "DOE^JO^^"}, [1, 2]),
        ({}, {"PatientName": ""}, [1, 2]),
        ({"IssuerOfPatientID": "X"}, {"IssuerOfPatientID": "X"}, [1, 2]),
        ({"IssuerOfPatientID": "X"}, {"IssuerOfPatientID": "Y"}, [1]),
        ({}, {"PatientName": "Roe^Al"}, [1]),
        ({}, {"PatientID": "Q"}, [1]),
        ({}, {"AccessionNumber": "B"}, [1]),
        ({"AccessionNumber": ""}, {"AccessionNumber": ""}, [1]),
        ({"PatientID": ""}, {"PatientID": ""}, [1]),
    ],
)
def test_two_studies_are_one_case_only_for_one_patient_and_accession(service, tmp_path, first, second, expected):
    site = service()
    site.take(still(tmp_path, 1, **SAME | first), still(tmp_path, 2, **SAME | second))
    assert members(site) == expected


def test_a_scan_without_an_issuer_does_not_join_two_issuers_even_after_a_purge(service, tmp_path):
    site = service(retention_days=0)
    site.take(*(still(tmp_path, seed, **SAME, IssuerOfPatientID=issuer) for seed, issuer in enumerate(["", "X", "Y"])))
    site.work()
    purge(site.site)
    assert site.spooled() == []
    assert [members(site, slide_id) for slide_id in (1, 2, 3)] == [[1], [2], [3]]
