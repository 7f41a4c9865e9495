"""DICOMweb servers' answers, as their conformance statements and sources give them."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest
from pydicom import FileMetaDataset, uid

from dicom_io.network.archives import WebArchive
from dicom_io.network.errors import PeerError, RefusedError
from dicom_io.network.search import Query, Search
from dicom_io.network.web.client import WebClient
from tests.support.servers import Endpoint, Orthanc
from tests.support.slides import item

OURS = "1.2.3.4"


def report(**attributes):
    dataset = item(SOPClassUID=uid.Comprehensive3DSRStorage, SOPInstanceUID=OURS, PatientID="P", **attributes)
    dataset.update({"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.2.3"})
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def stored(*uids):
    return item(ReferencedSOPSequence=[item(ReferencedSOPInstanceUID=one) for one in uids]).to_json()


def failed(reason, instance=OURS):
    return item(FailedSOPSequence=[item(ReferencedSOPInstanceUID=instance, FailureReason=reason)]).to_json()


def outcome(status, body):
    with Endpoint((status, body)) as server:
        try:
            WebClient(server.url).store(report())
        except PeerError as error:
            return "refused" if isinstance(error, RefusedError) else "later"
    return "delivered"


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, stored(OURS), "delivered"),
        (202, f"[{stored(OURS)}]", "delivered"),
        (200, stored(), "later"),
        (200, stored("9.9"), "later"),
        (200, "", "later"),
        (200, "<html>Sign in</html>", "later"),
        (200, '{"status": "ok"}', "later"),
        (200, "[]", "later"),
        (409, failed(0xA700), "later"),
        (409, failed(0x0110), "later"),
        (409, failed(45071), "later"),
        (409, failed(45070), "delivered"),
        (409, failed(0x0111), "delivered"),
        (409, failed(45070, "9.9"), "later"),
        (409, failed(0xA900), "refused"),
        (409, "", "refused"),
        (503, failed(0xA900), "later"),
    ],
)
def test_the_body_decides_what_became_of_a_report(status, body, expected):
    assert outcome(status, body) == expected


def test_a_report_that_a_full_orthanc_drops_is_not_delivered(tmp_path):
    with Orthanc(tmp_path, MaximumStorageSize=1) as orthanc, pytest.raises(PeerError) as raised:
        WebClient(orthanc.web_url).store(report(EncapsulatedDocument=bytes(2**21)))
    assert raised.type is PeerError


@pytest.mark.parametrize("refuses_wildcards", [False, True])
@pytest.mark.parametrize("patient_id", ["P-1", ""])
def test_a_server_with_few_search_keys_lists_every_study(patient_id, refuses_wildcards):
    """Azure matches exactly, has no search by time, and answers 400 to a key that it lacks."""
    studies = [item(StudyInstanceUID=f"1.{number}").to_json_dict() for number in range(3)]

    def answer(path):
        keys = dict(parse_qsl(urlsplit(path).query))
        assert "StudyTime" not in path
        if refuses_wildcards and "*" in keys.get("PatientID", ""):
            return 400, ""
        first, _, last = keys.get("StudyDate", "0-9").partition("-")
        matches = first <= "20240101" <= last and keys.get("PatientID", "P-1") == "P-1"
        return (200, json.dumps(studies)) if matches and keys["offset"] == "0" else (204, "")

    with Endpoint(search=answer) as server:
        search = Search(WebArchive(WebClient(server.url), None, None))
        assert len(search.studies(Query(patient_id=patient_id))) == 3
        assert search.doubts == []
