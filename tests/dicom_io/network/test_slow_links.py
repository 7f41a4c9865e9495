"""The network's time limit is on silence, not on the length of a transfer."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from dicom_io.header import read_header
from dicom_io.network.archives import DimseArchive
from dicom_io.network.dimse.listener import Listener
from dicom_io.network.dimse.sender import Client
from dicom_io.network.errors import PeerError
from dicom_io.network.incoming import Incoming
from dicom_io.network.peers import Peer
from tests.support.servers import Orthanc
from tests.support.slides import still
from worker.storage.spool import dataset_sha256

TIMEOUT_S = 1.5
# The test image takes about twice the limit.
BYTES_PER_S = 330_000


@contextmanager
def slow_link(port, stop_after_bytes=10**9):
    """Relays one connection, and yields its own port."""

    def relay(source, target):
        passed = 0
        with suppress(OSError):
            while chunk := source.recv(16384):
                if (passed := passed + len(chunk)) < stop_after_bytes:
                    target.sendall(chunk)
                    time.sleep(len(chunk) / BYTES_PER_S)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with server.accept()[0] as outer, socket.create_connection(("127.0.0.1", port)) as inner:
            back = threading.Thread(target=relay, args=[inner, outer], daemon=True)
            back.start()
            relay(outer, inner)
            back.join()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


class Retrieval:
    def __init__(self, folder):
        self.path, self.digests = still(folder), []
        (folder / "incoming").mkdir()
        self.incoming = Incoming(folder / "incoming", 0)

    def store(self, path, _sender):
        self.digests.append(dataset_sha256(path))

    def run(self, port, use_move=False):
        client, header = Client(Peer("ORTHANC", "127.0.0.1", port), "HISTOGATE", TIMEOUT_S), read_header(self.path)
        archive = DimseArchive(client, self.incoming, self.store, use_move)
        archive.retrieve(header.StudyInstanceUID, header.SeriesInstanceUID)


@pytest.fixture
def retrieval(tmp_path):
    return Retrieval(tmp_path)


def test_a_c_get_outlasts_the_limit_while_data_flows(retrieval, tmp_path):
    with Orthanc(tmp_path) as orthanc, slow_link(orthanc.dicom_port) as port:
        orthanc.upload(retrieval.path)
        retrieval.run(port)
    assert retrieval.digests == [dataset_sha256(retrieval.path)]


def test_a_c_get_that_falls_silent_ends(retrieval, tmp_path):
    with Orthanc(tmp_path) as orthanc, slow_link(orthanc.dicom_port, stop_after_bytes=200_000) as port:
        orthanc.upload(retrieval.path)
        with pytest.raises(PeerError, match="did not answer in time"):
            retrieval.run(port)
    assert retrieval.digests == []


def test_a_c_move_outlasts_the_limit_while_data_flows_to_the_listener(retrieval, tmp_path):
    listener = Listener("HISTOGATE", retrieval.incoming, retrieval.store, timeout_s=TIMEOUT_S)
    try:
        with slow_link(listener.start("127.0.0.1", 0)) as port, Orthanc(tmp_path, port) as orthanc:
            orthanc.upload(retrieval.path)
            retrieval.run(orthanc.dicom_port, use_move=True)
    finally:
        listener.stop()
    assert retrieval.digests == [dataset_sha256(retrieval.path)]
