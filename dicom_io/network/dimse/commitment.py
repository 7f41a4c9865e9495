"""The messages of the Storage Commitment Push Model."""

from typing import NamedTuple

from pydicom import Dataset

from dicom_io.header import text, values


class Commitment(NamedTuple):
    transaction_uid: str
    committed_uids: frozenset[str]


def commitment_request(transaction_uid: str, stored: Dataset) -> Dataset:
    reference, request = Dataset(), Dataset()
    reference.ReferencedSOPClassUID = stored.SOPClassUID
    reference.ReferencedSOPInstanceUID = stored.SOPInstanceUID
    request.TransactionUID = transaction_uid
    request.ReferencedSOPSequence = [reference]
    return request


def read_commitment(answer: Dataset) -> Commitment:
    committed = (text(entry, "ReferencedSOPInstanceUID") for entry in values(answer, "ReferencedSOPSequence"))
    return Commitment(text(answer, "TransactionUID"), frozenset(committed))
