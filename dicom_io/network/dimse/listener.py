"""The C-STORE and C-ECHO provider."""

import logging
import ssl
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification  # type: ignore[attr-defined]

from dicom_io.header import IMAGE_CLASSES
from dicom_io.network.arrivals import finish_instance
from dicom_io.network.dimse.commitment import Commitment, read_commitment
from dicom_io.network.dimse.transport import Entity, Server
from dicom_io.network.incoming import Incoming, NoSpaceError
from dicom_io.network.peers import AllowedSender
from dicom_io.syntaxes import TRANSFER_SYNTAXES, UNCOMPRESSED
from pipeline.errors import HistogateError, UnreadableError

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
# The result, source and reason of a rejection.
CALLING_TITLE_UNKNOWN, CALLED_TITLE_UNKNOWN, TRY_LATER = (1, 1, 3), (1, 1, 7), (2, 3, 2)
MAX_ASSOCIATIONS = 64
# When all places are taken, an association that has been idle this long gives way. A newcomer waits a while for one.
MIN_IDLE_S, PLACE_WAIT_S = 2.0, 5.0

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
        # pynetdicom would count every connection, also those that were refused or never asked for anything.
        self.entity.maximum_associations = sys.maxsize
        self._admitted: set[Association] = set()
        self._admitting = threading.Lock()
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
            rejection = CALLING_TITLE_UNKNOWN
        elif called != self.entity.ae_title:
            log.warning(
                "Refused %r at %s: it called %r, and we are %r.", calling, address, called, self.entity.ae_title
            )
            rejection = CALLED_TITLE_UNKNOWN
        elif not self._wait_for_place(event.assoc):
            log.warning("Refused %r at %s for now: all %d associations are busy.", calling, address, MAX_ASSOCIATIONS)
            rejection = TRY_LATER
        else:
            return
        event.assoc.acse.send_reject(*rejection)
        event.assoc.kill()

    def _wait_for_place(self, newcomer: Association) -> bool:
        deadline = time.monotonic() + PLACE_WAIT_S
        while not self._take_place(newcomer):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def _take_place(self, newcomer: Association) -> bool:
        with self._admitting:
            traffic = self.entity.traffic.copy()
            self._admitted = {one for one in self._admitted if one in traffic and one.is_alive()}
            if len(self._admitted) >= MAX_ASSOCIATIONS:
                idle = [one for one in self._admitted if traffic[one].is_answered]
                idlest = max(idle, key=lambda one: traffic[one].silence_s, default=None)
                if idlest is None or traffic[idlest].silence_s < MIN_IDLE_S:
                    return False
                log.warning("Closed an idle association of %r to make room.", idlest.requestor.ae_title)
                self._admitted.remove(idlest)
                threading.Thread(target=idlest.abort, daemon=True).start()
            self._admitted.add(newcomer)
            return True


def handle_store(event: evt.Event, store: Store) -> Dataset:
    entity = event.assoc.ae
    assert isinstance(entity, Entity)
    sender = str(event.assoc.remote["ae_title"]).strip()
    transfer, answer = entity.take_transfer(event), Dataset()
    try:
        store(finish_instance(transfer), sender)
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
