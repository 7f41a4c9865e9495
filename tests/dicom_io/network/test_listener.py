"""The listener over real loopback sockets."""

import os
import re
import shutil
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pydicom
import pytest
from pydicom import uid
from pynetdicom import build_context
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification

from dicom_io.header import IMAGE_CLASSES, WHOLE_SLIDE, read_header
from dicom_io.network.dimse import listener
from dicom_io.network.dimse.listener import Listener
from dicom_io.network.dimse.sender import Client
from dicom_io.network.errors import PeerError, RefusedError
from dicom_io.network.incoming import Incoming
from dicom_io.network.peers import AllowedSender, Peer
from dicom_io.syntaxes import TRANSFER_SYNTAXES
from tests.support.certificates import issue_certificates
from tests.support.slides import ENCODINGS, Level, still
from tests.support.waiting import eventually
from worker.config.sections import Tls
from worker.config.settings import Settings
from worker.delivery.clients import client_for, named_destination
from worker.storage.spool import dataset_sha256


@dataclass
class Running:
    folder: Path
    digests: list = field(default_factory=list)

    def store(self, path, _sender):
        read_header(path).get("SOPInstanceUID")
        self.digests.append(dataset_sha256(path))

    def client(self, ae_title="SCANNER", called="HISTOGATE", tls=None):
        return Client(Peer(called, "127.0.0.1", self.port), ae_title, 20, tls)

    def send(self, *paths, **options):
        return [error for _, error in self.client(**options).store_files(paths)]


@pytest.fixture
def listen(tmp_path):
    with ExitStack() as stack:

        def start(reserve_bytes=0, tls=None, store=None, **options):
            running = Running(tmp_path / "incoming")
            running.folder.mkdir()
            running.listener = Listener(
                "HISTOGATE", Incoming(running.folder, reserve_bytes), store or running.store, **options
            )
            running.port = running.listener.start("127.0.0.1", 0, tls)
            stack.callback(running.listener.stop)
            return running

        yield start


def test_every_encoding_arrives_byte_for_byte(listen, tmp_path):
    running, paths = listen(), [Level(downsample=4, encoding=name).save(tmp_path) for name in ENCODINGS]
    assert running.send(*paths) == [None] * len(paths)
    assert running.digests == list(map(dataset_sha256, paths))
    assert list(running.folder.iterdir()) == []


def test_success_is_answered_only_after_the_sync_and_the_record(listen, tmp_path, monkeypatch):
    steps, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), steps.append("synced")))

    def store(*_):
        steps.append("recording")
        raise OSError

    (error,) = listen(store=store).send(still(tmp_path))
    assert steps == ["synced", "recording"]
    assert "A700" in str(error)


def test_the_conformance_page_lists_what_is_negotiated(listen):
    page = (Path(__file__).parents[3] / "docs/conformance.md").read_text().partition("## What it sends")[0]
    listed, client = set(re.findall(r"1\.2\.840\.10008[.\d]+", page)), listen().client()
    classes = [value for value in vars(uid).values() if isinstance(value, uid.UID) and value.type == "SOP Class"]
    offers = [
        build_context(one, uid.ImplicitVRLittleEndian) for one in (*classes, Verification, StorageCommitmentPushModel)
    ]
    offers += [build_context(WHOLE_SLIDE, syntax) for syntax in {*uid.AllTransferSyntaxes, *TRANSFER_SYNTAXES}]
    accepted = set()
    for start in range(0, len(offers), 127):
        with client.associate([build_context(Verification), *offers[start : start + 127]]) as association:
            accepted |= {
                one
                for context in association.accepted_contexts
                for one in (context.abstract_syntax, *context.transfer_syntax)
            }
    assert accepted == listed
    assert set(IMAGE_CLASSES) < accepted


def test_a_compressed_syntax_is_preferred_and_many_senders_fit(listen):
    client = listen().client()
    with ExitStack() as stack:
        offer = [uid.ImplicitVRLittleEndian, uid.JPEGBaseline8Bit]
        associations = [stack.enter_context(client.associate([build_context(WHOLE_SLIDE, offer)])) for _ in range(16)]
        assert {association.accepted_contexts[0].transfer_syntax[0] for association in associations} == {
            uid.JPEGBaseline8Bit
        }


def test_a_listener_waits_through_silence_as_long_as_the_setting_says(listen):
    """pynetdicom's own default gives up after 60 s between instances."""
    running = listen(timeout_s=Settings().network_timeout_s)
    with running.client().associate([build_context(Verification)]):
        (accepted,) = running.listener.entity.active_associations
        assert accepted.dul._idle_timer.timeout == 300


@pytest.mark.parametrize(("timeout_s", "outcome"), [(0.3, pytest.raises(PeerError)), (20, nullcontext())])
def test_the_setting_decides_how_long_an_answer_may_take(archive, tmp_path, timeout_s, outcome):
    settings = Settings(network_timeout_s=timeout_s)
    archive.answer = lambda _: time.sleep(1) or 0
    report = pydicom.dcmread(still(tmp_path, SOPClassUID=uid.Comprehensive3DSRStorage))
    with outcome:
        client_for(settings, named_destination(settings, archive.address)).store(report)


def test_what_is_not_microscopy_is_refused_when_the_association_opens(listen, tmp_path):
    (error,) = listen().send(still(tmp_path, SOPClassUID=uid.CTImageStorage))
    assert isinstance(error, RefusedError)
    assert "does not accept CT Image Storage" in str(error)


def test_a_nearly_full_disk_refuses_with_its_status_and_keeps_nothing(listen, tmp_path):
    running = listen(reserve_bytes=shutil.disk_usage(tmp_path).total)
    assert ["A700" in str(error) for error in running.send(still(tmp_path), still(tmp_path))] == [True, True]
    assert running.digests == []
    assert list(running.folder.iterdir()) == []


@pytest.mark.parametrize("ending", ["abort", "stall"])
def test_a_broken_transfer_leaves_no_file_and_holds_no_slot(listen, tmp_path, ending):
    running, path = listen(timeout_s=1), still(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as relay:
        sending = Client(Peer("HISTOGATE", "127.0.0.1", relay.getsockname()[1]), "SCANNER", 3).store_files([path])
        sender = threading.Thread(target=list, args=[sending])
        sender.start()
        with relay.accept()[0] as outer, socket.create_connection(("127.0.0.1", running.port)) as inner:
            inner.sendall(outer.recv(65536))
            outer.sendall(inner.recv(65536))
            inner.sendall(outer.recv(300_000, socket.MSG_WAITALL))
            eventually(lambda: list(running.folder.iterdir()))
            if ending == "abort":
                inner.shutdown(socket.SHUT_RDWR)
            eventually(lambda: not list(running.folder.iterdir()) and not running.listener.entity.active_associations)
        sender.join()
    assert running.digests == []
    assert running.send(path) == [None]


def test_only_allowed_senders_that_call_us_are_admitted(listen, tmp_path):
    running = listen(
        allowed_senders=[AllowedSender.parse(entry) for entry in ("SCANNER@127.0.0.0/8", "PACS@192.0.2.7")]
    )
    running.client().echo()
    for options, words in (
        ({"ae_title": "OTHER"}, "calling"),
        ({"ae_title": "PACS"}, "calling"),
        ({"called": "OTHER"}, "called"),
    ):
        with pytest.raises(PeerError, match=f"{words} ae title not recognised"):
            running.client(**options).echo()


def test_tls_needs_a_client_certificate_and_a_silent_peer_blocks_nobody(listen, tmp_path):
    tls, foreign = (Tls(**issue_certificates(tmp_path / name)) for name in ("ours", "foreign"))
    running, path = listen(tls=tls.context(server=True)), still(tmp_path)
    with socket.create_connection(("127.0.0.1", running.port)):
        assert running.send(path, tls=tls.context(server=False)) == [None]
    strangers = [None, ssl.create_default_context(cafile=tls.authority), foreign.context(server=False)]
    for context in strangers:
        assert running.send(path, tls=context)[0]
    assert len(running.digests) == 1


@pytest.mark.parametrize("greeting", [b"", b"GET / HTTP/1.0\r\n\r\n", b"\x01\x00"])
def test_health_checks_take_no_place_and_leave_no_thread(listen, tmp_path, greeting):
    running = listen()
    for _ in range(2 * listener.MAX_ASSOCIATIONS):
        with socket.create_connection(("127.0.0.1", running.port)) as check:
            check.sendall(greeting)
    assert running.send(still(tmp_path)) == [None]
    eventually(lambda: not running.listener.entity.active_associations, 20)


def test_silent_connections_take_no_place(listen, tmp_path):
    running = listen()
    with ExitStack() as stack:
        for _ in range(listener.MAX_ASSOCIATIONS + 1):
            stack.enter_context(socket.create_connection(("127.0.0.1", running.port)))
        assert running.send(still(tmp_path)) == [None]


def test_the_longest_idle_association_gives_way_to_a_sender(listen, tmp_path, monkeypatch):
    monkeypatch.setattr(listener, "MAX_ASSOCIATIONS", 3)
    monkeypatch.setattr(listener, "MIN_IDLE_S", 0.2)
    running = listen()
    with ExitStack() as stack:
        idle = [stack.enter_context(running.client().associate([build_context(Verification)])) for _ in range(3)]
        idle[0].send_c_echo()
        assert running.send(still(tmp_path)) == [None]
        eventually(lambda: idle[1].is_aborted)
        assert [association.is_established for association in idle] == [True, False, True]


def test_a_store_in_progress_never_gives_way(listen, tmp_path, monkeypatch):
    for name, limit in (("MAX_ASSOCIATIONS", 1), ("MIN_IDLE_S", 0), ("PLACE_WAIT_S", 0.3)):
        monkeypatch.setattr(listener, name, limit)
    storing, may_finish = threading.Event(), threading.Event()
    running = listen(store=lambda *_: (storing.set(), may_finish.wait(20)))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(running.send, still(tmp_path))
        storing.wait(20)
        with pytest.raises(PeerError, match="local limit exceeded"):
            running.client().echo()
        may_finish.set()
        assert first.result() == [None]


def test_a_slow_store_does_not_count_as_the_senders_silence(listen, tmp_path):
    running = listen(store=lambda *_: time.sleep(1.3), timeout_s=1)
    assert running.send(still(tmp_path), still(tmp_path)) == [None, None]
