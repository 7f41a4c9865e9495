"""Queries and retrievals, by C-FIND with C-GET or C-MOVE, or by DICOMweb."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote

from pydicom import Dataset
from pynetdicom import build_context, build_role, evt
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelGet,
    StudyRootQueryRetrieveInformationModelMove,
)

from dicom_io.header import IMAGE_CLASSES, count, text
from dicom_io.network.arrivals import finish_instance, running_series
from dicom_io.network.dimse.listener import Store, handle_store
from dicom_io.network.dimse.sender import Client
from dicom_io.network.dimse.transport import Entity
from dicom_io.network.errors import PeerError, RefusedError
from dicom_io.network.incoming import Incoming
from dicom_io.network.web.client import WebClient
from dicom_io.network.web.multipart import PartReceiver
from dicom_io.syntaxes import TRANSFER_SYNTAXES

Keys = dict[str, str]

PAGE_SIZE = 200
CHUNK_BYTES = 2**20
UID_OF_LEVEL = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
MOVE_DESTINATION_UNKNOWN, CANCELLED = 0xA801, 0xFE00


class Archive(Protocol):
    def find(self, level: str, keys: Keys) -> list[Dataset]:
        """An empty key asks for the attribute. The archive may cap the answer without saying so.

        Raises `RefusedError` for a key that it cannot search by.
        """

    def retrieve(self, study_uid: str, series_uid: str) -> None:
        """Returns once every instance is stored."""


@dataclass(frozen=True)
class DimseArchive:
    client: Client
    incoming: Incoming
    store: Store
    # C-MOVE sends to our running listener, which the archive must know by its AE title.
    use_move: bool = False

    def find(self, level: str, keys: Keys) -> list[Dataset]:
        model, matches = StudyRootQueryRetrieveInformationModelFind, []
        with self.client.associate([build_context(model)]) as association:
            for status, match in association.send_c_find(_identifier(level, keys), model):
                if match is not None:
                    matches.append(match)
                elif status.get("Status") != CANCELLED and not (matches and "Status" in status):
                    # Archives say that they stopped at their cap by a cancel, or by a failure after some matches.
                    self.client.check(status)
        return matches

    def retrieve(self, study_uid: str, series_uid: str) -> None:
        identifier = _identifier("SERIES", {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid})
        *_, (status, _) = self._move(identifier) if self.use_move else self._get(identifier)
        if status.get("Status") == MOVE_DESTINATION_UNKNOWN:
            raise PeerError(f"{self.client.peer} does not know {self.client.ae_title} as a destination for C-MOVE.")
        self.client.check(status)
        if failed := count(status, "NumberOfFailedSuboperations"):
            raise PeerError(f"{self.client.peer} could not send {failed} instances of a series.")

    def _move(self, identifier: Dataset) -> Iterator[Any]:
        model = StudyRootQueryRetrieveInformationModelMove
        with self.client.associate([build_context(model)]) as association:
            # The images flow to the listener, and this association may be silent all the while.
            assert isinstance(association.ae, Entity)
            series_uid, timeout_s = identifier.SeriesInstanceUID, self.client.timeout_s
            association.ae.is_peer_busy = lambda: series_uid in running_series(self.incoming, timeout_s)
            yield from association.send_c_move(identifier, self.client.ae_title, model)

    def _get(self, identifier: Dataset) -> Iterator[Any]:
        model = StudyRootQueryRetrieveInformationModelGet
        # One context for each syntax, so that the archive can send what it holds without converting it.
        contexts = [build_context(sop_class, syntax) for sop_class in IMAGE_CLASSES for syntax in TRANSFER_SYNTAXES]
        roles = [build_role(sop_class, scp_role=True) for sop_class in IMAGE_CLASSES]
        handlers = [(evt.EVT_C_STORE, handle_store, [self.store])]
        with self.client.associate(
            [build_context(model), *contexts], handlers, roles=roles, incoming=self.incoming
        ) as association:
            if not any(context.abstract_syntax == model for context in association.accepted_contexts):
                raise PeerError(f"{self.client.peer} does not offer C-GET. Use --move.")
            yield from association.send_c_get(identifier, model)


@dataclass(frozen=True)
class WebArchive:
    client: WebClient
    incoming: Incoming
    store: Store

    def find(self, level: str, keys: Keys) -> list[Dataset]:
        path = {"STUDY": "studies", "SERIES": "series", "IMAGE": "instances"}[level]
        if keys.get("StudyTime"):
            raise RefusedError("Not every DICOMweb server can search by time.")
        parameters: dict[str, str | int] = {key: wanted for key, wanted in keys.items() if wanted}
        parameters["includefield"] = ",".join(key for key, wanted in keys.items() if not wanted and key != "StudyTime")
        matches: dict[str, Dataset] = {}
        while True:
            page = self.client.search(path, parameters | {"limit": PAGE_SIZE, "offset": len(matches)})
            fresh = {uid: match for match in page if (uid := text(match, UID_OF_LEVEL[level])) not in matches}
            if not fresh:
                return list(matches.values())
            matches |= fresh

    def retrieve(self, study_uid: str, series_uid: str) -> None:
        path = f"studies/{quote(study_uid, safe='')}/series/{quote(series_uid, safe='')}"
        with self.client.retrieve(path) as answer:
            receiver = PartReceiver(
                answer.headers.get("Content-Type", ""),
                self.incoming,
                lambda part: self.store(finish_instance(part), "DICOMweb"),
            )
            with closing(receiver):
                for chunk in answer.iter_content(CHUNK_BYTES):
                    receiver.write(chunk)
                receiver.check_ended()


def _identifier(level: str, keys: Keys) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not all(wanted.isascii() for wanted in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, wanted in keys.items():
        setattr(identifier, keyword, wanted)
    return identifier
