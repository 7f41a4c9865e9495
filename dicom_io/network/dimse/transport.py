"""Everything that reaches into pynetdicom: streaming to our own files, timeouts and flow control."""

import select
import socket
import ssl
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty
from typing import Any

from pynetdicom import AE, _config, dimse_messages, evt
from pynetdicom.association import Association
from pynetdicom.transport import ThreadedAssociationServer

from dicom_io.network.incoming import Incoming, Transfer

# Doubles throughput over the default. Larger buffers make glibc map fresh memory for each.
PDU_BYTES = 128 * 1024 - 64
# Some senders ignore the advertised maximum, so only an absurd length is refused.
MAX_PDU_BYTES = 64 * 2**20
MAX_QUEUED_PDUS = 256
# How late a release, an abort or a timeout may be noticed.
IDLE_WAIT_S = 0.003
SILENCE_CHECK_S = 0.25


def patch_pynetdicom() -> None:
    """For the whole process. It keeps patient data out of the log, and instances out of memory and the temp folder."""
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
    _config.STORE_RECV_CHUNKED_DATASET = _config.STORE_SEND_CHUNKED_DATASET = True
    vars(dimse_messages)["NamedTemporaryFile"] = _open_dataset_file


@dataclass
class Traffic:
    """When bytes last moved on a connection, in either direction."""

    moved_at: float = field(default_factory=time.monotonic)
    # False from the first byte of a request until its answer is on the way.
    is_answered: bool = False

    @property
    def silence_s(self) -> float:
        return time.monotonic() - self.moved_at


class Entity(AE):
    """An application entity that streams what it receives into `incoming`."""

    def __init__(self, ae_title: str, timeout_s: float, incoming: Incoming | None = None) -> None:
        patch_pynetdicom()
        super().__init__(ae_title)
        self.incoming, self.timeout_s = incoming, timeout_s
        self.maximum_pdu_size = PDU_BYTES
        self.network_timeout = self.dimse_timeout = timeout_s
        self.acse_timeout = min(timeout_s, 60)
        self.connection_timeout = min(timeout_s, 15)
        self.transfers: dict[Association, dict[str, Transfer]] = defaultdict(dict)
        self.traffic: dict[Association, Traffic] = {}
        # Whether the peer is working for us on another connection, so that its silence on this one is no fault.
        self.is_peer_busy: Callable[[], bool] = lambda: False
        self.handlers: list[Any] = [(evt.EVT_CONN_OPEN, self._tune), (evt.EVT_CONN_CLOSE, self._clean_up)]

    def take_transfer(self, event: evt.Event) -> Transfer:
        return self.transfers[event.assoc].pop(str(event.dataset_path))

    def _clean_up(self, event: evt.Event) -> None:
        for transfer in list(self.transfers.pop(event.assoc, {}).values()):
            transfer.discard()
        self.traffic.pop(event.assoc, None)
        if event.assoc.is_acceptor and event.assoc.requestor.primitive is None:
            # Its thread would wait a minute more for the request that never came.
            event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]

    def _tune(self, event: evt.Event) -> None:
        dul: Any = event.assoc.dul
        connection, send_pdu = dul.socket.socket, dul.send_pdu
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(self.network_timeout)
        traffic = self.traffic[event.assoc] = Traffic()

        def note_movement(_event: object = None) -> None:
            traffic.moved_at = time.monotonic()
            dul._idle_timer.restart()

        def receive(byte_count: int) -> bytearray:
            if byte_count > MAX_PDU_BYTES:
                raise OSError("PDU too large")
            data, filled = bytearray(byte_count), 0
            view = memoryview(data)
            while filled < byte_count and (received := connection.recv_into(view[filled:])):
                filled += received
                traffic.is_answered = False
                note_movement()
            return data if filled == byte_count else data[:filled]

        def send_when_drained(primitive: Any) -> None:
            while dul.to_provider_queue.qsize() > MAX_QUEUED_PDUS:
                if not dul.is_alive():
                    return
                time.sleep(0.001)
            note_movement()
            traffic.is_answered = True
            send_pdu(primitive)

        def wait_for_message(block: bool = False) -> Any:
            """pynetdicom limits the wait for a whole message, which a large instance outlasts while it flows."""
            while True:
                with suppress(Empty):
                    return messages.get(block or event.assoc.is_acceptor, SILENCE_CHECK_S if block else IDLE_WAIT_S)
                if block and self.is_peer_busy():
                    note_movement()
                if not block or traffic.silence_s > self.timeout_s:
                    return None, None

        messages = event.assoc.dimse.msg_queue
        dul.socket.recv, dul.send_pdu = receive, send_when_drained
        event.assoc.dimse.get_msg = wait_for_message  # type: ignore[method-assign]
        event.assoc.bind(evt.EVT_DATA_SENT, note_movement)
        if event.assoc.is_acceptor:
            _wake_on_work(event.assoc)


def _wake_on_work(association: Any) -> None:
    """pynetdicom's two threads look for work every millisecond, which costs each small instance three waits."""
    dul = association.dul
    read_pdu, send_pdu = dul._is_transport_event, dul.send_pdu
    bell, ear = socket.socketpair()
    bell.setblocking(False)

    def wait_and_read() -> bool:
        if read_pdu():
            return True
        if dul.event_queue.empty():
            # pynetdicom itself reports a socket that was closed meanwhile.
            with suppress(OSError, ValueError):
                if ear in select.select([ear, *filter(None, [dul.socket.socket])], [], [], IDLE_WAIT_S)[0]:
                    ear.recv(4096)
        return False

    def send_and_ring(primitive: Any) -> None:
        send_pdu(primitive)
        with suppress(OSError):
            bell.send(b".")

    def run_and_close() -> None:
        with bell, ear:
            dul.run_reactor()

    dul._is_transport_event, dul.send_pdu, dul._run_loop_delay = wait_and_read, send_and_ring, 0
    dul.run = run_and_close


class Server(ThreadedAssociationServer):
    """Shakes hands in the connection's own thread, where a silent peer blocks nobody else."""

    tls: ssl.SSLContext | None = None
    request_queue_size = 128
    daemon_threads = True

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(self.ae.acse_timeout)
        try:
            # A health check connects and closes, and must not cost an association.
            if not request.recv(1, socket.MSG_PEEK):
                raise ConnectionAbortedError
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
        except OSError:
            request.close()
            return
        super().finish_request(request, client_address)

    def service_actions(self) -> None:
        """The base class collects garbage here, which stalls every transfer."""


class _TransferFile:
    """The part of a named temporary file that pynetdicom uses."""

    def __init__(self, transfer: Transfer) -> None:
        self.name, self.write, self.file = str(transfer.path), transfer.write, self

    def flush(self) -> None:
        """`Transfer.finish` flushes once, at the end."""

    def close(self) -> None:
        """The handler has finished or discarded the transfer by now."""


def _open_dataset_file(**options: Any) -> Any:
    association = getattr(threading.current_thread(), "assoc", None)
    if association is None or not isinstance(association.ae, Entity) or association.ae.incoming is None:
        return tempfile.NamedTemporaryFile(**options)
    transfer = association.ae.incoming.open()
    association.ae.transfers[association][str(transfer.path)] = transfer
    return _TransferFile(transfer)
