"""Which of the service's slides a model learns from, and under which patient."""

from collections import Counter

import pytest

from tests.support.diagnoses import import_rows
from tests.support.held import hold
from tests.support.measurements import measurements
from tests.support.service import Service
from worker.local.held.slides import LeftOut, Wanted, as_rows, find_suited

MEASURED = measurements(0, side=1)


@pytest.fixture
def lab(tmp_path):
    lab = Service(tmp_path / "lab")
    import_rows(lab, "A,,malignant", "B,,benign", "A,OWN,malignant", "C,,benign", "C,G,malignant")
    yield lab
    lab.close()


def add(lab, patient="P", accession="A", measured=MEASURED, **about):
    hold(lab.context, measured, "key", patient, accession, **about)


def chosen(lab, includes_unstated=False):
    left_out = Counter()
    return list(
        as_rows(find_suited(lab.context, Wanted("colon", "H&E", includes_unstated), left_out), left_out)
    ), left_out


@pytest.mark.parametrize(
    ("about", "reason"),
    [
        ({"tissue": "stomach"}, LeftOut.OTHER_TISSUE),
        ({"tissue": None}, LeftOut.UNSTATED_TISSUE),
        ({"accession": "Z"}, LeftOut.NO_DIAGNOSIS),
        ({"accession": "C", "barcode": "G"}, LeftOut.DIAGNOSIS_IN_CONFLICT),
        ({"stains": ["hematoxylin", "anti-CDX2"]}, LeftOut.OTHER_STAIN),
        ({"is_whole_slide": False}, LeftOut.STILL),
        ({"measured": None}, LeftOut.NO_FEATURES),
        ({"patient": ""}, LeftOut.NO_PATIENT),
    ],
    ids=lambda given: getattr(given, "name", ""),
)
def test_a_slide_that_does_not_suit_is_counted_with_its_reason(lab, about, reason):
    add(lab, **about)
    assert chosen(lab) == ([], {reason: 1})


def test_the_users_word_admits_unstated_tissue_and_no_other(lab):
    for tissue in (None, "stomach", "Rectum"):
        add(lab, tissue=tissue)
    assert [row.where for row in chosen(lab, includes_unstated=True)[0]] == ["slide 1", "slide 3"]


def test_a_rescan_counts_once(lab):
    add(lab, barcode="G1")
    add(lab, barcode="g1")
    rows, left_out = chosen(lab)
    assert [row.where for row in rows] == ["slide 2"]
    assert left_out == {LeftOut.RESCANNED: 1}


def test_a_cases_diagnosis_is_shared_and_a_slides_is_its_own(lab):
    for barcode in ("G1", "G2", "OWN"):
        add(lab, barcode=barcode)
    first, second, own = (row.case for row in chosen(lab)[0])
    assert first == second != own


def test_a_patient_is_one_across_cases(lab):
    add(lab, "007", "A", issuer="CLINIC")
    add(lab, "7", "B")
    assert [row.patient for row in chosen(lab)[0]] == ["7", "7"]


def test_one_id_from_two_issuers_is_two_patients(lab):
    import_rows(lab, "D,,benign")
    for accession, issuer in (("A", "X"), ("B", "Y"), ("D", "")):
        add(lab, "7", accession, issuer=issuer)
    rows, left_out = chosen(lab)
    assert [row.patient for row in rows] == ["7 from X", "7 from Y"]
    assert left_out == {LeftOut.NO_ISSUER: 1}


def test_a_diagnosis_may_name_the_patient(lab):
    add(lab, "", "A")
    import_rows(lab, "A,malignant,P-9", header="accession,label,patient_id")
    assert [row.patient for row in chosen(lab)[0]] == ["p-9"]
