"""Runs HistoQC, in an environment of its own."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.common import run_measured


def run_s(python, slide, mpp):
    """The whole command with its default configuration, less the time that it takes to start."""
    with tempfile.TemporaryDirectory() as folder:
        default = subprocess.check_output([python, "-m", "histoqc.config", "--show", "default"], text=True)
        # A plain TIFF states no magnification, and HistoQC needs one.
        section, config, out = "[BaseImage.BaseImage]", Path(folder, "config.ini"), Path(folder, "out")
        config.write_text(default.replace(section, f"{section}\nbase_mag = {round(10 / mpp)}x"))
        seconds, *_ = run_measured(python, "-m", "histoqc", "-c", config, "-o", out, slide.resolve())
        assert list(out.rglob("*_mask_use.png")), "HistoQC failed, and says so only in its log"
    return seconds - run_measured(python, "-m", "histoqc", "--help")[0]
