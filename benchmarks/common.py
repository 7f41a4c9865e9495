"""What the benchmarks share: data, hardware, timing and mosaics of real fields."""

import math
import os
import platform
import re
import subprocess
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from pipeline.encoders.runtime import has_gpu, usable_cores
from pipeline.slides.protocol import PixelSize
from pipeline.slides.stills import open_image
from pipeline.synthetic.collage import EMPTY, Collage
from pipeline.training.data.manifest import read_manifest

DATA = Path(os.environ.get("HISTOGATE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
BACH_MPP, BACH_SHAPE = 0.84, (768, 1024)
FIELD_MM2 = math.prod(BACH_SHAPE) * (BACH_MPP / 1000) ** 2


def gpu_name():
    return subprocess.getoutput("nvidia-smi --query-gpu=name --format=csv,noheader") if has_gpu() else "no GPU"


def print_hardware():
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", info)
    traits = [f"{usable_cores()} cores", "VNNI" if "vnni" in info else "no VNNI", gpu_name()]
    print(f"{name[1] if name else platform.processor()}, {', '.join(traits)}, Python {platform.python_version()}\n")


def figure(number):
    return f"{number:.3g}" if number < 100 else f"{number:.0f}"


def line(*cells):
    print("|", " | ".join(figure(cell) if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def compare(work, ours, peer, theirs, unit, goal):
    """The ratio is above 1 where we are faster."""
    ratio = theirs / ours if unit in ("s", "ms") else ours / theirs
    line(work, f"{figure(ours)} {unit}", peer, f"{figure(theirs)} {unit}", f"{figure(ratio)}×", goal)


def best_s(work, rounds=5):
    """The fastest of a few rounds, after one to warm up."""
    work()
    return min(timed_s(work) for _ in range(rounds))


def timed_s(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def run_measured(*command, **options):
    """Seconds, peak memory in MB, and standard output of a whole command."""
    started = time.perf_counter()
    # A forked child would start out with this process's memory on its account.
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        peak = PeakMemory(process.pid)
        output = process.stdout.read()
    assert process.returncode == 0, command
    return time.perf_counter() - started, peak.mb, output


class PeakMemory:
    def __init__(self, pid):
        self.pid, self.mb = pid, 0.0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        with suppress(OSError, TypeError):
            while True:
                self.mb = peak_mb(self.pid)
                time.sleep(0.05)


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@cache
def bach_rows():
    return read_manifest(DATA / "bach/manifest.csv")


def mosaic(rows, area_mm2, seed, *, tumor_rows=(), tumor_side=2, mpp=BACH_MPP):
    """Real fields, flipped at random, on glass and off the analysis grid. Also returns the tumor's centers."""
    random, count = np.random.default_rng(seed), round(area_mm2 / FIELD_MM2)
    columns = max(2, round((count * 0.75) ** 0.5))
    size = np.array([round(side * BACH_MPP / mpp / 16) * 16 for side in BACH_SHAPE[::-1]])
    layout = np.full(-(-count // columns) * columns, EMPTY)
    layout[:count] = np.resize(random.permutation(len(rows)), count) * 4 + random.integers(4, size=count)
    layout[:count] = random.permutation(layout[:count])
    layout, offset = layout.reshape(-1, columns), random.integers(size[0], 2 * size[0], 2)
    sources, centers_px = list(rows), []
    if tumor_rows:
        corner = random.integers([len(layout) - 2, columns - 1])
        for place, index in zip(np.ndindex(tumor_side, tumor_side), random.permutation(len(tumor_rows)), strict=False):
            layout[tuple(corner + place)] = 4 * len(sources)
            sources.append(tumor_rows[index])
            centers_px.append(offset + ((corner + place)[::-1] + 0.5) * size)
    fields = [cv2.resize(open_image(row.path, None).pixels, size, interpolation=cv2.INTER_CUBIC) for row in sources]
    pictures = [flipped for field in fields for flipped in (field, field[::-1], field[:, ::-1], field[::-1, ::-1])]
    width_px, height_px = (offset + np.array(layout.shape[::-1]) * size + size[0]).tolist()
    return Collage(pictures, layout, width_px, height_px, PixelSize(mpp, mpp), tuple(offset.tolist())), centers_px
