import pytest

from tests.support.slides import still
from worker.results.cases import load_case
from worker.upkeep.retention import purge

SAME = {"PatientID": "P", "PatientName": "Doe^Jo", "AccessionNumber": "A"}


def members(lab, slide_id=1):
    return sorted(record.id for record in load_case(lab.context, slide_id).slides)


def test_a_case_follows_its_worst_slide_in_any_study(service, database, tmp_path):
    lab = service(**database)
    lab.take(still(tmp_path, 1, **SAME), still(tmp_path, 2, lesion=True, **SAME))
    assert len({record["study_uid"] for record in lab.work()}) == 2
    assert [load_case(lab.context, slide_id).finding for slide_id in (1, 2)] == ["malignant"] * 2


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
    lab = service()
    lab.take(still(tmp_path, 1, **SAME | first), still(tmp_path, 2, **SAME | second))
    assert members(lab) == expected


def test_a_scan_without_an_issuer_does_not_join_two_issuers_even_after_a_purge(service, tmp_path):
    lab = service(retention_days=0)
    lab.take(*(still(tmp_path, seed, **SAME, IssuerOfPatientID=issuer) for seed, issuer in enumerate(["", "X", "Y"])))
    lab.work()
    purge(lab.context)
    assert lab.spooled() == []
    assert [members(lab, slide_id) for slide_id in (1, 2, 3)] == [[1], [2], [3]]
