"""Associations that we open: C-ECHO, C-STORE and storage commitment requests."""

import ssl
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    StorageCommitmentPushModel,
    StorageCommitmentPushModelInstance,
    Verification,
)
from pynetdicom.status import code_to_category

from dicom_io.header import read_header, text
from dicom_io.network.deadline import Deadline
from dicom_io.network.dimse.commitment import Commitment, commitment_request, read_commitment
from dicom_io.network.dimse.transport import PDU_BYTES, Entity
from dicom_io.network.errors import PeerError, RefusedError
from dicom_io.network.incoming import Incoming
from dicom_io.network.peers import Peer

PROCESSING_FAILURE, DUPLICATE_INSTANCE, RESOURCE_LIMITATION = 0x0110, 0x0111, 0x0213
SAME_ASSOCIATION_WAIT_S = 1.0


@dataclass(frozen=True)
class Client:
    peer: Peer
    ae_title: str
    timeout_s: float = 300
    tls: ssl.SSLContext | None = None

    @contextmanager
    def associate(
        self,
        contexts: list[PresentationContext],
        handlers: Sequence[Any] = (),
        *,
        roles: Sequence[Any] = (),
        incoming: Incoming | None = None,
    ) -> Iterator[Association]:
        entity, peer = Entity(self.ae_title, self.timeout_s, incoming), self.peer
        try:
            association = entity.associate(
                peer.host,
                peer.port,
                contexts,
                peer.ae_title,
                PDU_BYTES,
                ext_neg=list(roles),
                tls_args=(self.tls, peer.host) if self.tls else None,
                evt_handlers=[*entity.handlers, *handlers],
            )
        except OSError as error:
            raise PeerError(f"Cannot reach {peer}: {error.strerror}.") from error
        if association.is_rejected:
            reason = association.acceptor.primitive.reason_str  # type: ignore[union-attr]
            raise PeerError(f"{peer} rejected the association: {reason.lower()}.")
        if not association.is_established:
            if association.rejected_contexts:
                raise RefusedError(f"{peer} does not accept {uid.UID(str(contexts[0].abstract_syntax)).name}.")
            raise PeerError(f"Cannot reach {peer}. Check its address, its TLS settings and that it is running.")
        try:
            yield association
        except BaseException:
            association.abort()
            raise
        association.release()

    @contextmanager
    def _associate_briefly(
        self, contexts: list[PresentationContext], handlers: Sequence[Any] = ()
    ) -> Iterator[Association]:
        """For requests with short answers, which must end in time however they trickle in."""
        with Deadline(self.timeout_s) as deadline:
            watching = [
                (evt.EVT_CONN_OPEN, lambda event: deadline.watch(event.assoc.dul.socket.socket)),
                (evt.EVT_DATA_SENT, lambda _: deadline.renew()),
            ]
            with self.associate(contexts, [*handlers, *watching]) as association:
                yield association

    def echo(self) -> None:
        with self._associate_briefly([build_context(Verification)]) as association:
            self.check(association.send_c_echo())

    def store(self, dataset: Dataset) -> None:
        syntaxes = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
        with self._associate_briefly(
            [build_context(dataset.SOPClassUID, syntax) for syntax in syntaxes]
        ) as association:
            self.check(association.send_c_store(dataset))

    def store_files(self, paths: Iterable[Path]) -> Iterator[tuple[Path, PeerError | None]]:
        """Streams each file as it is, over one association for each kind of file."""
        kinds: dict[tuple[str, str], list[Path]] = {}
        for path in paths:
            meta = read_header(path).file_meta
            kinds.setdefault((text(meta, "MediaStorageSOPClassUID"), text(meta, "TransferSyntaxUID")), []).append(path)
        for (sop_class, syntax), waiting in kinds.items():
            try:
                if not (uid.UID(sop_class).is_valid and uid.UID(syntax).is_valid):
                    raise RefusedError("The file does not state its SOP class and transfer syntax.")
                with self._associate_briefly([build_context(sop_class, syntax)]) as association:
                    while waiting:
                        yield waiting[0], self._store_file(association, waiting[0])
                        waiting.pop(0)
            except PeerError as error:
                yield from ((path, error) for path in waiting)

    def request_commitment(self, transaction_uid: str, stored: Dataset, record: Callable[[Commitment], None]) -> None:
        """Most archives answer on an association of their own, to the listener. Some answer on this one."""
        answered = threading.Event()

        def handle(event: evt.Event) -> tuple[int, None]:
            record(read_commitment(event.event_information))
            answered.set()
            return 0, None

        with self._associate_briefly(
            [build_context(StorageCommitmentPushModel)], [(evt.EVT_N_EVENT_REPORT, handle)]
        ) as link:
            request = commitment_request(transaction_uid, stored)
            self.check(
                link.send_n_action(request, 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance)[0]
            )
            answered.wait(SAME_ASSOCIATION_WAIT_S)

    def check(self, answer: Dataset) -> None:
        if "Status" not in answer:
            raise PeerError(f"{self.peer} did not answer in time, or closed the connection.")
        check_status(int(answer.Status), str(self.peer))

    def _store_file(self, association: Association, path: Path) -> PeerError | None:
        try:
            self.check(association.send_c_store(path) if association.is_established else Dataset())
        except PeerError as error:
            return error
        except (ValueError, AttributeError):
            return RefusedError("The file does not state a valid SOP Instance UID.")
        return None


def check_status(status: int, who: str) -> None:
    """A warning still means stored. The peer's own comment is left out: it may name the patient."""
    if code_to_category(status) in ("Success", "Warning", "Pending") or status == DUPLICATE_INSTANCE:
        return
    if status >> 8 == 0xA7 or status in (PROCESSING_FAILURE, RESOURCE_LIMITATION):
        raise PeerError(f"{who} is out of space or cannot work now (status {status:04X}).")
    raise RefusedError(f"{who} refused it (status {status:04X}).")
