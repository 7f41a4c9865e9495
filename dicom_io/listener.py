"""The C-STORE and C-ECHO provider."""

import logging
import ssl
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification  # type: ignore[attr-defined]

from dicom_io.commitment import Commitment, read_commitment
from dicom_io.header import IMAGE_CLASSES
from dicom_io.incoming import Incoming, NoSpaceError
from dicom_io.peers import AllowedSender
from dicom_io.syntaxes import TRANSFER_SYNTAXES, UNCOMPRESSED
from dicom_io.transport import Entity, Server
from pipeline.errors import HistogateError, UnreadableError

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
CALLING_TITLE_UNKNOWN, CALLED_TITLE_UNKNOWN = 3, 7
MAX_ASSOCIATIONS = 64

# Takes a synced file and the sender's AE title. It moves the file away, and returns once that is recorded.
Store = Callable[[Path, str], None]


class Listener:
    def __init__(
        self,
        ae_title: str,
        incoming: Incoming,
        store: Store,
        *,
        timeout_s: float = 300,
        allowed_senders: Sequence[AllowedSender] = (),
        sop_classes: Sequence[str] = IMAGE_CLASSES,
    ) -> None:
        """Without `allowed_senders`, anyone who reaches the port may send."""
        self.allowed_senders = allowed_senders
        self.entity = Entity(ae_title, timeout_s, incoming)
        self.entity.maximum_associations = MAX_ASSOCIATIONS
        self.entity.add_supported_context(Verification, list(UNCOMPRESSED))
        for sop_class in sop_classes:
            self.entity.add_supported_context(sop_class, list(TRANSFER_SYNTAXES))
        self.entity.handlers += [(evt.EVT_REQUESTED, self._admit), (evt.EVT_C_STORE, handle_store, [store])]

    def take_commitments(self, record: Callable[[Commitment], None]) -> None:
        """Hears archives' answers. Commitment is never offered to senders, because the spool is purged."""

        def handle(event: evt.Event) -> tuple[int, None]:
            record(read_commitment(event.event_information))
            return SUCCESS, None

        self.entity.add_supported_context(StorageCommitmentPushModel, scu_role=False, scp_role=True)
        self.entity.handlers.append((evt.EVT_N_EVENT_REPORT, handle))

    def start(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> int:
        """Returns the port, which the system picks if it is given as 0."""
        try:
            server = self.entity.make_server((host, port), evt_handlers=self.entity.handlers, server_class=Server)
        except OSError as error:
            raise HistogateError(f"Cannot listen for DICOM on {host}:{port}: {error.strerror}.") from error
        assert isinstance(server, Server)
        server.tls = tls
        self.entity._servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.1], name="listener", daemon=True).start()
        return int(server.server_address[1])

    def stop(self) -> None:
        self.entity.shutdown()

    def _admit(self, event: evt.Event) -> None:
        request, address = event.assoc.requestor.primitive, event.assoc.requestor.address
        calling, called = request.calling_ae_title.strip(), request.called_ae_title.strip()  # type: ignore[union-attr]
        if self.allowed_senders and not any(sender.matches(calling, address) for sender in self.allowed_senders):
            log.warning("Refused %r at %s: it is not in allowed_senders.", calling, address)
            reason = CALLING_TITLE_UNKNOWN
        elif called != self.entity.ae_title:
            log.warning(
                "Refused %r at %s: it called %r, and we are %r.", calling, address, called, self.entity.ae_title
            )
            reason = CALLED_TITLE_UNKNOWN
        else:
            return
        event.assoc.acse.send_reject(1, 1, reason)
        event.assoc.kill()


def handle_store(event: evt.Event, store: Store) -> Dataset:
    entity = event.assoc.ae
    assert isinstance(entity, Entity)
    sender = str(event.assoc.remote["ae_title"]).strip()
    transfer, answer = entity.take_transfer(event), Dataset()
    try:
        store(transfer.finish(), sender)
        answer.Status = SUCCESS
    except Exception as error:
        answer.Status, answer.ErrorComment = failure_status(error, sender)
    finally:
        transfer.discard()
    return answer


def failure_status(error: Exception, sender: str) -> tuple[int, str]:
    """Logs the error, and returns the status and comment for the sender."""
    if isinstance(error, UnreadableError | NoSpaceError):
        log.warning("Refused an instance from %r: %s", sender, error)
        return OUT_OF_RESOURCES if isinstance(error, NoSpaceError) else CANNOT_UNDERSTAND, str(error)[:64]
    log.error("Could not record an instance from %r.", sender, exc_info=error)
    return OUT_OF_RESOURCES, "Cannot record the instance now. Try again later."
