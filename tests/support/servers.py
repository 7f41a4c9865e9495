"""Real servers on loopback, and one archive whose behavior a test can script."""

import io
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import psycopg
import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

from dicom_io.network.dimse.transport import patch_pynetdicom
from tests.support.waiting import eventually, free_port, is_listening


def program(name):
    # pynetdicom installs scripts that are named like DCMTK's.
    system = [folder for folder in os.get_exec_path() if not (Path(folder) / "qrscp").exists()]
    folders = [*system, "/usr/sbin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"needs {name}")


class Server:
    process = None
    user = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        environment = os.environ | {"TCP_NODELAY": "1"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, user=self.user, cwd=self.folder, env=environment, **quiet)
        eventually(self.answers)

    def answers(self):
        assert self.process.poll() is None, f"{self.command[0]} ended"
        return is_listening(self.port)

    def stop(self):
        self.process.kill()
        self.process.wait()


class Redis(Server):
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]


class Postgres(Server):
    def __init__(self):
        initdb = Path(program("initdb"))
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="histogate-postgres-")), free_port()
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            self.user = "postgres"
            shutil.chown(self.folder, self.user)
        options = ["-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run([initdb, *options], user=self.user, cwd=self.folder, check=True, capture_output=True)
        self.command = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.url = f"postgresql://test@127.0.0.1:{self.port}"

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def answers(self):
        try:
            psycopg.connect(f"{self.url}/postgres").close()
        except psycopg.OperationalError:
            assert self.process.poll() is None, "PostgreSQL ended"
            return False
        return True

    def stop(self):
        """Like a crash: no checkpoint, and every connection is cut."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


class Orthanc(Server):
    def __init__(self, folder, histogate_port=1, **options):
        self.folder, self.port, self.dicom_port = folder / f"orthanc-{uuid.uuid4().hex[:6]}", free_port(), free_port()
        self.command = [program("Orthanc"), "orthanc.json"]
        plugins = list(map(str, Path("/usr/share/orthanc/plugins").glob("libOrthancDicomWeb.so")))
        if not plugins:
            pytest.skip("needs Orthanc's DICOMweb plugin")
        self.address, self.url = f"ORTHANC@127.0.0.1:{self.dicom_port}", f"http://127.0.0.1:{self.port}"
        self.web_url = f"{self.url}/dicom-web"
        self.folder.mkdir(parents=True)
        settings = {
            "HttpPort": self.port,
            "DicomPort": self.dicom_port,
            "Plugins": plugins,
            "DicomModalities": {"histogate": ["HISTOGATE", "127.0.0.1", histogate_port]},
        }
        (self.folder / "orthanc.json").write_text(json.dumps(settings | options))

    def call(self, method, path, **options):
        return httpx.request(method, self.url + path, timeout=120, verify=False, **options).raise_for_status()

    def upload(self, *paths):
        return [self.call("POST", "/instances", content=path.read_bytes()).json()["ID"] for path in paths]

    def held(self, modality="SR"):
        series = [
            one for one in self.call("GET", "/series?expand").json() if one["MainDicomTags"]["Modality"] == modality
        ]
        return [instance for one in series for instance in one["Instances"]]

    def download(self, instance):
        return pydicom.dcmread(io.BytesIO(self.call("GET", f"/instances/{instance}/file").content))


class Archive(Server):
    """Stores what it is sent, unless `answer` returns a failure status."""

    def __init__(self, sop_classes=(uid.Comprehensive3DSRStorage, uid.SegmentationStorage), tls=None):
        self.port, self.tls = free_port(), tls
        self.address = f"ARCHIVE@127.0.0.1:{self.port}"
        self.attempts, self.stored = [], []
        self.answer = lambda dataset: 0
        patch_pynetdicom()
        self.entity = AE("ARCHIVE")
        for sop_class in (Verification, *sop_classes):
            self.entity.add_supported_context(sop_class, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])

    def start(self):
        handlers = [(evt.EVT_C_STORE, self._store)]
        self.entity.start_server(("127.0.0.1", self.port), block=False, evt_handlers=handlers, ssl_context=self.tls)

    def stop(self):
        self.entity.shutdown()

    @property
    def reports(self):
        return list({one.SOPInstanceUID: one for one in self.stored if one.Modality == "SR"}.values())

    def _store(self, event):
        content = event.dataset_path.read_bytes()
        self.attempts.append(content)
        dataset = pydicom.dcmread(io.BytesIO(content))
        status = self.answer(dataset)
        if status in (0, 0xB000, 0xB007):
            self.stored.append(dataset)
        return status


class Endpoint(HTTPServer):
    """Answers each POST with the next of `answers`, and then with the last. `search` answers each GET by its path."""

    def __init__(self, *answers, search=None, tls=None):
        received = self.received = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                received.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
                self.answer(*answers[min(len(received), len(answers)) - 1])

            def do_GET(self):
                self.answer(*search(self.path))

            def answer(self, status, body):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
