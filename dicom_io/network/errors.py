"""How an exchange with another DICOM node fails, over DIMSE or DICOMweb."""

from pipeline.errors import HistogateError


class PeerError(HistogateError):
    """The peer cannot be reached or cannot serve now. Later it may."""


class RefusedError(PeerError):
    """The peer will not take this object."""
