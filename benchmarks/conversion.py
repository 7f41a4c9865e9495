"""Time and memory of turning one slide file into DICOM, and of sending it to DCMTK's `storescp`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import line, print_hardware, run_measured
from tests.support.servers import program
from tests.support.service import HISTOGATE
from tests.support.waiting import eventually, free_port
from worker.intake.files.inputs import open_one

CONVERT = (
    "import sys, pathlib; from dicom_io.writing.images import Subject; "
    "from worker.intake.files.conversion import to_dicom; "
    "to_dicom(pathlib.Path(sys.argv[1]), Subject(), pathlib.Path(sys.argv[2]))"
)


def measure_sending(path):
    port = str(free_port())
    with subprocess.Popen([program("storescp"), "--ignore", "+xa", "--max-pdu", "131072", port]) as receiver:
        try:
            eventually(
                lambda: subprocess.run([program("echoscu"), "127.0.0.1", port], capture_output=True).returncode == 0
            )
            return run_measured(HISTOGATE, "send", path, "--to", f"ANY@127.0.0.1:{port}")[:2]
        finally:
            receiver.terminate()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.conversion", description=__doc__)
    parser.add_argument("slide", type=Path, help="a slide file that states its pixel size")
    parser.add_argument("--peer", action="store_true", help="also times wsidicomizer, which takes minutes")
    options = parser.parse_args()
    slide = open_one(options.slide, None)
    print_hardware()
    line(
        f"{slide.width_px:,} × {slide.height_px:,} px, {options.slide.stat().st_size / 1e6:.0f} MB",
        "Seconds",
        "Peak MB",
    )
    line(*["---"] * 3)
    with tempfile.TemporaryDirectory() as folder:
        line("Converting", *run_measured(sys.executable, "-c", CONVERT, options.slide, Path(folder) / "ours")[:2])
        line("`send`: converting and sending", *measure_sending(options.slide))
        if options.peer:
            peer = Path(sys.executable).with_name("wsidicomizer")
            line("wsidicomizer", *run_measured(peer, "-i", options.slide, "-o", Path(folder) / "theirs")[:2])


if __name__ == "__main__":
    main()
