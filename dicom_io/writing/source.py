"""A clean copy of the source's header, from which highdicom builds objects for the same patient and study."""

import re
from datetime import date
from typing import TypedDict

import highdicom as hd
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.codedict import codes

from dicom_io.header import Instance, text
from dicom_io.product import PRODUCT, UTF_8, VERSION
from pipeline.errors import HistogateError
from pipeline.findings import ModelIdentity

COPIED = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName", "StudyInstanceUID")
COPIED_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription")


class NotReportableError(HistogateError):
    """The source does not say where a report belongs."""


def clean_source(header: Dataset, instance: Instance) -> Dataset:
    """Malformed dates and codes are mended where their meaning is plain, and otherwise left empty."""
    if not text(header, "StudyInstanceUID"):
        raise NotReportableError("The image has no Study Instance UID, so a report has no study to go to.")
    source = Dataset()
    source.file_meta = FileMetaDataset()
    source.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    source.SpecificCharacterSet = UTF_8
    for keyword in (*COPIED, *(keyword for keyword in COPIED_IF_PRESENT if text(header, keyword))):
        setattr(source, keyword, text(header, keyword))
    sex = text(header, "PatientSex").upper()
    source.PatientSex = {"MALE": "M", "FEMALE": "F"}.get(sex, sex if sex in ("M", "F", "O") else "")
    source.PatientBirthDate = _date(text(header, "PatientBirthDate"))
    source.StudyDate = _date(text(header, "StudyDate"))
    time = text(header, "StudyTime").replace(":", "")
    source.StudyTime = time if re.fullmatch(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", time) else ""
    source.SOPClassUID = instance.sop_class_uid
    source.SOPInstanceUID = instance.sop_instance_uid
    source.SeriesInstanceUID = instance.series_uid
    source.Modality = text(header, "Modality") or "OT"
    source.Rows, source.Columns = header.Rows, header.Columns
    return source


def device_uid(model: ModelIdentity) -> str:
    return str(uid.generate_uid(entropy_srcs=[PRODUCT, model.hash]))


class OwnSeries(TypedDict):
    """highdicom's arguments for a new object in a series of its own."""

    series_instance_uid: str
    series_number: int
    sop_instance_uid: str
    instance_number: int
    manufacturer: str
    manufacturer_model_name: str
    software_versions: str
    contributing_equipment: list[hd.ContributingEquipment]


def own_series(number: int, model: ModelIdentity) -> OwnSeries:
    equipment = hd.ContributingEquipment(
        manufacturer=PRODUCT,
        purpose_of_reference=codes.DCM.ProcessingEquipment,
        manufacturer_model_name=model.name,
        software_versions=[VERSION, model.hash],
    )
    equipment.DeviceUID = device_uid(model)
    return {
        "series_instance_uid": hd.UID(),
        "series_number": number,
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": PRODUCT,
        "manufacturer_model_name": PRODUCT,
        "software_versions": VERSION,
        "contributing_equipment": [equipment],
    }


def _date(written: str) -> str:
    match = re.fullmatch(r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)", written)
    try:
        return date(*map(int, match.groups())).isoformat().replace("-", "") if match else ""
    except ValueError:
        return ""
