"""DCMTK's `storescu` sends the same files to the listener, to Orthanc and to `storescp`. Then DICOMweb does."""

import os
import subprocess
from contextlib import closing

import httpx
import numpy as np

from benchmarks.common import compare, line, peak_mb, timed_s
from dicom_io.writing.images import Subject, encode_jpeg, level_header, wrap_still, write_frames
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import PixelSize
from pipeline.synthetic.collage import Collage
from tests.support.servers import Orthanc, Server, program
from tests.support.service import Service
from tests.support.slides import save
from tests.support.waiting import free_port

LARGE_BYTES, SMALL_SIDE_PX, SMALL_COUNT, PDU_BYTES = 2 * 10**9, 258, 1000, 131_072
NOISE = np.random.default_rng(0).integers(256, size=(SMALL_SIDE_PX, SMALL_SIDE_PX, 3), dtype=np.uint8)


class StoreScp(Server):
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.command = [program("storescp"), "+B", "+xa", "--max-pdu", str(PDU_BYTES), str(self.port)]


def write_large(path):
    frame = encode_jpeg(NOISE[:256, :256].copy())
    side = round((LARGE_BYTES / len(frame)) ** 0.5)
    slide = Collage([NOISE], np.zeros((0, 0), int), side * 256, side * 256, PixelSize(0.25, 0.25))
    write_frames(path, level_header(slide, Subject("P"), "1.2.3", 1), (frame for _ in range(side**2)))


def write_small(folder):
    folder.mkdir()
    for number in range(SMALL_COUNT):
        save(wrap_still(StillImage(NOISE, PixelSize(1, 1)), Subject(f"P-{number}")), folder)


def storescu_s(title, port, paths):
    os.sync()
    options = ["--required", "-xy", "--max-send-pdu", str(PDU_BYTES), "-aec", title]
    command = [program("storescu"), *options, "127.0.0.1", str(port)]
    return timed_s(lambda: subprocess.run([*command, *paths], check=True, env=os.environ | {"TCP_NODELAY": "1"}))


def stow_s(url, paths, token=""):
    def body(path):
        yield b"--edge\r\nContent-Type: application/dicom\r\n\r\n"
        with path.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
        yield b"\r\n--edge--\r\n"

    kind = 'multipart/related; type="application/dicom"; boundary=edge'
    headers = {"Content-Type": kind, "Accept": "application/dicom+json", "Authorization": f"Bearer {token or '-'}"}
    os.sync()
    with httpx.Client(headers=headers, timeout=600) as client:
        return timed_s(lambda: [client.post(f"{url}/studies", content=body(path)).raise_for_status() for path in paths])


def histogate_s(workbench, paths, *, by_web):
    """Also returns the receiving process's peak memory."""
    with workbench.passing() as folder, closing(Service(folder / "site")) as lab:
        lab.start("console" if by_web else "listen")
        if by_web:
            token = lab.run("token", "issue", "benchmark", "--role", "store").stdout.strip()
            seconds = stow_s(f"{lab.url}/dicom-web", paths, token)
        else:
            seconds = storescu_s("HISTOGATE", lab.settings.dicom_port, paths)
        assert len(lab.rows("instances")) == len(paths)
        return seconds, peak_mb(lab.child("console" if by_web else "listener").pid)


def orthanc_s(workbench, paths, *, by_web):
    with workbench.passing() as folder, Orthanc(folder, MaximumPduLength=PDU_BYTES) as orthanc:
        seconds = stow_s(orthanc.web_url, paths) if by_web else storescu_s("ORTHANC", orthanc.dicom_port, paths)
        return seconds, peak_mb(orthanc.process.pid)


def measure(workbench):
    large, small = [workbench.once("large.dcm", write_large)], sorted(workbench.once("small", write_small).iterdir())
    large_mb = large[0].stat().st_size / 1e6
    for what, paths, by_web, amount, unit, goal in (
        ("C-STORE of a 2 GB instance", large, False, large_mb, "MB/s", "5×, 200 MB"),
        ("C-STORE of 200 kB instances", small, False, len(small), "per second", "1×"),
        ("STOW-RS of 200 kB instances", small, True, len(small), "per second", ""),
    ):
        ours_s, ours_mb = histogate_s(workbench, paths, by_web=by_web)
        theirs_s, theirs_mb = orthanc_s(workbench, paths, by_web=by_web)
        work, peer = f"{what}, synced and recorded, in {ours_mb:.0f} MB", f"Orthanc, in {theirs_mb:.0f} MB"
        compare(work, amount / ours_s, peer, amount / theirs_s, unit, goal)
        if not by_web:
            with workbench.passing() as folder, StoreScp(folder) as server:
                rate = amount / storescu_s("STORESCP", server.port, paths)
            compare(what, amount / ours_s, "`storescp`, neither synced nor recorded", rate, unit, "")
    # Orthanc 1.10 did not answer this request within seven minutes.
    ours_s, ours_mb = histogate_s(workbench, large, by_web=True)
    line(f"STOW-RS of a 2 GB instance, in {ours_mb:.0f} MB", f"{large_mb / ours_s:.0f} MB/s", "", "", "", "")
