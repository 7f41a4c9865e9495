"""Runs HistoQC, in an environment of its own."""

import tempfile

from benchmarks.common import run_measured


def run_s(python, slide):
    """The whole command with its default configuration, less the time that it takes to start."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, *_ = run_measured(python, "-m", "histoqc", "--force", "-o", folder, slide.resolve())
    return seconds - run_measured(python, "-m", "histoqc", "--help")[0]
