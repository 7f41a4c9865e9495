"""Histogate's speed beside its peers, in one run on one machine. Run it with nothing else going on."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import kernels, precision, receiving, serving, slides
from benchmarks.common import line, print_hardware
from benchmarks.workbench import Workbench
from pipeline.encoders.runtime import has_gpu

PARTS = {"kernels": kernels, "slides": slides, "receiving": receiving, "serving": serving}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--wsinfer", type=Path, metavar="PYTHON", help="the Python of an environment with WSInfer")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keeps slides and models between runs")
    options = parser.parse_args()
    if "slides" in options.only and not options.wsinfer:
        parser.error("the slides need --wsinfer; docs/performance.md says how to install it")
    print_hardware()
    if has_gpu() and "slides" in options.only:
        precision.check(options.keep and options.keep / "folds")
    line("Work", "Histogate", "Beside", "Its figure", "Ratio", "Goal")
    line(*["---"] * 6)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            PARTS[name].measure(Workbench((options.keep or Path(scratch)).resolve(), options.wsinfer))


if __name__ == "__main__":
    main()
